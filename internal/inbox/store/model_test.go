package store

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// model is what a fixture should hold.
type model struct {
	*fixture
	random *rand.Rand
	// waiting and deleted have the sender's one letter, then the body.
	waiting, deleted map[uint64]string
	claimed          map[uint64]time.Time
	lastID           uint64
	sawMoves         bool
}

func (m *model) add() {
	sender, body := string("aaab"[m.random.IntN(4)]), noise(m.random, m.random.IntN(1200))
	err := m.put(sender, body)
	if fault.Is(err, fault.QueueFull) {
		if retained := m.retainedIDs(); len(retained) > 0 {
			m.t.Fatalf("a record was refused while %v are retained", retained)
		}
		return
	}
	m.must(err)
	id := m.newest()
	if id <= m.lastID {
		m.t.Fatalf("id %d follows %d", id, m.lastID)
	}
	m.waiting[id], m.lastID = sender+string(body), id
}

// sometimesFailing reports whether a change was made. One in eight is not, since the disk fails.
func (m *model) sometimesFailing(change func() error) bool {
	fail := m.random.IntN(8) == 0
	m.changesFail.Store(fail)
	err := change()
	m.changesFail.Store(false)
	if (err != nil) != fail {
		m.t.Fatalf("with a disk that fails (%v), got %v", fail, err)
	}
	return !fail
}

func (m *model) deleteOne(id uint64) {
	if m.sometimesFailing(func() error { return m.delete(id) }) {
		m.deleted[id] = m.waiting[id]
		delete(m.waiting, id)
	}
}

// claimOrRelease gives up a record's claim, or if it has none, claims the oldest records.
func (m *model) claimOrRelease(id uint64) {
	ctx := m.t.Context()
	if until, claimed := m.claimed[id]; claimed {
		if m.sometimesFailing(func() error { return second(m.Renew(ctx, id, until, 0)) }) {
			delete(m.claimed, id)
		}
		return
	}
	var got []Record
	if !m.sometimesFailing(func() (err error) {
		got, err = m.Claim(ctx, Query{Limit: 2}, time.Hour)
		return err
	}) {
		return
	}
	want := slices.DeleteFunc(m.waitingIDs(), func(id uint64) bool { return !m.claimed[id].IsZero() })
	want = want[:min(2, len(want))]
	if !slices.Equal(Numbers(got), want) {
		m.t.Fatalf("claimed %v, want %v", Numbers(got), want)
	}
	for _, r := range got {
		m.claimed[r.Number] = r.ClaimedUntil
	}
}

func (m *model) waitingIDs() []uint64 { return slices.Sorted(maps.Keys(m.waiting)) }

func (m *model) compare() {
	sender := []string{"", "a", "b"}[m.random.IntN(3)]
	q := Query{Range: Range{Newest: m.random.IntN(2) == 0}, Limit: 1 + m.random.IntN(40)}
	switch m.random.IntN(3) {
	case 0:
		q.Sender = sender
	case 1:
		q.Visible = func(name string) bool { return strings.HasPrefix(name, sender) }
		q.KnownSenders = q.Range.Newest
	case 2:
		q.Match = func(r *Record) bool { return strings.HasPrefix(r.Meta.Sender, sender) }
	}
	var got, want []string
	for _, r := range m.all(q) {
		got = append(got, fmt.Sprint(r.Number, r.ClaimedUntil, r.Meta.Sender+string(r.Data)))
		m.sawMoves = m.sawMoves || r.Meta.RecordID != 0
	}
	for _, id := range m.waitingIDs() {
		if strings.HasPrefix(m.waiting[id], sender) {
			want = append(want, fmt.Sprint(id, m.claimed[id], m.waiting[id]))
		}
	}
	if q.Newest {
		slices.Reverse(want)
	}
	n, err := m.Count(m.t.Context(), q)
	if !slices.Equal(got, want) || n != uint64(len(want)) || m.Damaged() > 0 {
		m.t.Fatalf("%+v gave %d records, a count of %d (%v) and %d damaged; want the model's %d",
			q, len(got), n, err, m.Damaged(), len(want))
	}
	for _, r := range m.all(Query{Range: Range{Retained: true}}) {
		if m.deleted[r.Number] != r.Meta.Sender+string(r.Data) {
			m.t.Fatalf("record %d is retained, but was not deleted like that", r.Number)
		}
	}
}

func (m *model) step() {
	ids := m.waitingIDs()
	switch roll := m.random.IntN(100); {
	case roll < 44 || len(ids) == 0:
		m.add()
	case roll < 80:
		m.deleteOne(ids[m.random.IntN(len(ids))])
	case roll < 88:
		m.claimOrRelease(ids[m.random.IntN(len(ids))])
	case roll < 91:
		m.reclaimAll()
	case roll < 92:
		m.saveSnapshot()
	case roll < 94:
		m.restart()
	default:
		m.compare()
	}
}

func TestStoreAgreesWithAModel(t *testing.T) {
	for seed := range uint64(testkit.Size(2, 16)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m := model{
				fixture: newFixture(t, 64<<10), random: rand.New(rand.NewPCG(seed, 0)),
				waiting: map[uint64]string{}, deleted: map[uint64]string{}, claimed: map[uint64]time.Time{},
			}
			m.retainFor(time.Duration(seed%2) * time.Hour)
			for range 1200 {
				m.step()
			}
			if !m.sawMoves {
				t.Error("no record was moved, so that went untested")
			}
		})
	}
}
