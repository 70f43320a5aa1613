package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const testLease = 30 * time.Second

// memory is an Inbox.
type memory struct {
	mu sync.Mutex
	// claims has the end of each record's claim.
	claims map[uint64]time.Time
	// away is how many of the next calls fail, and lostAnswers how many of the next renewals seem to.
	away, lostAnswers int
	tries             map[uint64]int
}

func newMemory(records uint64) *memory {
	m := &memory{claims: map[uint64]time.Time{}, tries: map[uint64]int{}}
	for id := range records {
		m.claims[id+1] = time.Time{}
	}
	return m
}

var errAway = fault.New(fault.Unavailable, "away")

func (m *memory) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

// call runs do unless the daemon is away, or the record, if there is an id, is gone.
func (m *memory) call(id uint64, do func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.away > 0 {
		m.away--
		return errAway
	}
	if _, exists := m.claims[id]; id != 0 && !exists {
		return fault.New(fault.NotFound, "gone")
	}
	return do()
}

func (m *memory) ids() []uint64 { return slices.Sorted(maps.Keys(m.claims)) }

func (m *memory) ClaimRecords(_ context.Context, c ctl.Claim) (page []ctl.Record, _ error) {
	err := m.call(0, func() error {
		for _, id := range m.ids() {
			if id > c.After && len(page) < c.Limit && !m.claims[id].After(time.Now()) {
				m.claims[id] = time.Now().Add(c.Lease.Duration())
				page = append(page, ctl.Record{ID: id, ClaimedUntil: m.claims[id]})
			}
		}
		return nil
	})
	return page, err
}

func (m *memory) RenewClaim(_ context.Context, id uint64, r ctl.Renewal) (ctl.Renewed, error) {
	until := time.Now().Add(r.Lease.Duration())
	return ctl.Renewed{ClaimedUntil: until}, m.call(id, func() error {
		if !m.claims[id].Equal(r.ClaimedUntil) {
			return fault.New(fault.Conflict, "another claim")
		}
		m.claims[id] = until
		if m.lostAnswers > 0 {
			m.lostAnswers--
			return errAway
		}
		return nil
	})
}

func (m *memory) Record(_ context.Context, id uint64, _ bool) (r ctl.Record, _ error) {
	err := m.call(id, func() error {
		r = ctl.Record{ID: id, ClaimedUntil: m.claims[id]}
		return nil
	})
	return r, err
}

func (m *memory) DeleteRecord(_ context.Context, id uint64) error {
	return m.call(id, func() error {
		delete(m.claims, id)
		return nil
	})
}

// worker counts each try before it calls handle with that count.
func (m *memory) worker(handle func(ctx context.Context, id uint64, try int) error) *Worker {
	return &Worker{
		Inbox: m, Parallel: 1, Lease: testLease, Retry: backoff.Backoff{Min: time.Second, Max: time.Minute},
		Report: func(Outcome) {}, Away: func(error) {},
		Handle: func(ctx context.Context, r ctl.Record) error {
			var try int
			m.locked(func() {
				m.tries[r.ID]++
				try = m.tries[r.ID]
			})
			return handle(ctx, r.ID, try)
		},
	}
}

func runFor(t *testing.T, w *Worker, d time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	if err := w.Run(ctx); err != nil {
		t.Error(err)
	}
}

var errFailed = errors.New("failed")

func TestAFailingRecordBacksOffAndBlocksNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(4)
		runFor(t, m.worker(func(_ context.Context, id uint64, try int) error {
			if id == 4 {
				m.locked(func() { m.away = 5 }) // The daemon restarts before the delete.
			}
			if id == 1 || id == 3 && try < 3 {
				return errFailed
			}
			return nil
		}), 5*time.Minute)
		tries := m.tries
		if !slices.Equal(m.ids(), []uint64{1}) || tries[1] < 8 || tries[1] > 13 ||
			tries[2] != 1 || tries[3] != 3 || tries[4] != 1 {
			t.Errorf("%v are left after the tries %v", m.ids(), tries)
		}
		if m.claims[1].After(time.Now()) {
			t.Error("the failed record stays claimed after its worker has stopped")
		}
	})
}

func TestSlowFailuresDoNotStarveNewRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(6)
		runFor(t, m.worker(func(_ context.Context, id uint64, _ int) error {
			if id > 2 {
				return nil
			}
			time.Sleep(2 * time.Minute)
			return errFailed
		}), 20*time.Minute)
		if !slices.Equal(m.ids(), []uint64{1, 2}) {
			t.Errorf("%v are left after the tries %v", m.ids(), m.tries)
		}
	})
}

func TestSlowRecordsStayWithOneWorkerEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(5)
		m.lostAnswers = 3
		var workers sync.WaitGroup
		for range 2 {
			w := m.worker(func(ctx context.Context, _ uint64, _ int) error {
				sleep(ctx, 10*testLease)
				return ctx.Err()
			})
			w.Parallel = 3
			workers.Go(func() { runFor(t, w, 11*testLease) })
		}
		workers.Wait()
		if len(m.claims) > 0 || slices.Max(slices.Collect(maps.Values(m.tries))) > 1 {
			t.Errorf("%v are left after the tries %v", m.ids(), m.tries)
		}
	})
}

func TestAHandlerIsEndedBeforeItsClaimRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(1)
		var left time.Duration
		runFor(t, m.worker(func(ctx context.Context, id uint64, _ int) error {
			m.locked(func() { m.away = 1e6 })
			<-ctx.Done()
			m.locked(func() { left = time.Until(m.claims[id]) })
			return ctx.Err()
		}), time.Minute)
		if left < killAfter {
			t.Errorf("the handler had %v to stop", left)
		}
	})
}

func TestAStopFinishesTheRecordInHand(t *testing.T) {
	m := newMemory(2)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := m.worker(func(ctx context.Context, _ uint64, _ int) error {
		stop()
		return ctx.Err()
	}).Run(ctx)
	if err != nil || !slices.Equal(m.ids(), []uint64{2}) {
		t.Errorf("got %v, leaving %v", err, m.ids())
	}
}
