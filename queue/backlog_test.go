package queue_test

import (
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// memoryLog is the part of a queue.Log that a Backlog uses, with faults to order.
type memoryLog struct {
	queue.Log
	blocks           []queue.Stored
	end              queue.Mark
	cursor           queue.Cursor
	watcher          func([]queue.Stored)
	scans            int
	scanErr, saveErr error
}

func (l *memoryLog) add(items []queue.Item) {
	place(items, l.end)
	var added []queue.Stored
	for _, b := range queue.Encode(items) {
		added = append(added, queue.Stored{At: l.end, Block: b})
		l.blocks = append(l.blocks, queue.Stored{At: l.end, Block: readBack(b)})
		l.end = l.end.Add(b.Amount)
	}
	if l.watcher != nil {
		l.watcher(added)
	}
}

func (l *memoryLog) End() queue.Mark                { return l.end }
func (l *memoryLog) Watch(w func([]queue.Stored))   { l.watcher = w }
func (l *memoryLog) Cursor() (*queue.Cursor, error) { return l.cursor.Clone(), nil }

func (l *memoryLog) SaveCursor(c *queue.Cursor, _ bool) error {
	if l.saveErr == nil {
		l.cursor = *c.Clone()
	}
	return l.saveErr
}

func (l *memoryLog) Scan(from uint64) iter.Seq2[queue.Stored, error] {
	return func(yield func(queue.Stored, error) bool) {
		l.scans++
		if l.scanErr != nil {
			yield(queue.Stored{}, l.scanErr)
			return
		}
		for _, b := range l.blocks {
			if b.End().Items > from && !yield(b, nil) {
				return
			}
		}
	}
}

func openBacklog(t *testing.T, log queue.Log, lost *queue.Mark) *queue.Backlog {
	b, err := queue.OpenBacklog(log, queue.BacklogEvents{Damaged: func(m queue.Mark) { *lost = lost.Add(m) }})
	check(t, err)
	t.Cleanup(b.Close)
	return b
}

var everything = queue.Mark{Items: 1 << 60, Bytes: 1 << 60}

func peek(t *testing.T, b *queue.Backlog, from, limit queue.Mark) []queue.Item {
	t.Helper()
	items, err := b.Peek(nil, from, limit)
	check(t, err)
	return items
}

func amountOf(items []queue.Item) queue.Mark { return place(slices.Clone(items), queue.Mark{}) }

func TestBacklogAgreesWithAList(t *testing.T) {
	seeds(t, 40, func(t *testing.T, r *rand.Rand) {
		var waiting []queue.Item
		var lost queue.Mark
		log := new(memoryLog)
		b := openBacklog(t, log, &lost)
		for range 150 {
			switch op := r.IntN(12); {
			case op < 3:
				items := randomItems(r, 1+r.IntN(10), 300)
				log.add(items)
				waiting = append(waiting, items...)
			case op == 3:
				b.Cache(r.IntN(3) > 0)
			case op == 4:
				b.Close()
				b = openBacklog(t, log, &lost)
			case op == 5:
				from := r.Uint64N(log.end.Items + 2)
				var got []queue.Item
				for it, err := range queue.Items(log, from) {
					check(t, err)
					got = append(got, it)
				}
				wantItems(t, got, slices.DeleteFunc(slices.Clone(waiting), func(it queue.Item) bool { return it.At.Items < from }))
			default:
				from, rest := queue.Mark{}, waiting
				if len(waiting) > 0 && r.IntN(3) == 0 {
					i := r.IntN(len(waiting))
					from, rest = waiting[i].End(), waiting[i+1:]
				}
				limit := queue.Mark{Items: 1 + r.Uint64N(12), Bytes: r.Uint64N(800)}
				n := min(1, len(rest))
				for n < len(rest) && amountOf(rest[:n+1]).Sub(limit) == (queue.Mark{}) {
					n++
				}
				got := peek(t, b, from, limit)
				wantItems(t, got, rest[:n])
				done := slices.DeleteFunc(got, func(queue.Item) bool { return r.IntN(3) == 0 })
				if settled, err := b.Settle(queue.Spans(done), false); err != nil || settled != amountOf(done) {
					t.Fatalf("settled %+v of %+v: %v", settled, amountOf(done), err)
				}
				waiting = slices.DeleteFunc(waiting, func(it queue.Item) bool {
					return slices.ContainsFunc(done, func(d queue.Item) bool { return d.At == it.At })
				})
			}
			stored, err := queue.Waiting(log)
			if want := amountOf(waiting); b.Waiting() != want || stored != want || err != nil || lost.Items > 0 {
				t.Fatalf("%+v wait, %+v by the log (%v), %+v lost; want %+v", b.Waiting(), stored, err, lost, want)
			}
		}
	})
}

func TestBacklogCountsWhatItCannotReadOnce(t *testing.T) {
	seeds(t, 40, func(t *testing.T, r *rand.Rand) {
		log := new(memoryLog)
		var sound []queue.Item
		var lost, want queue.Mark
		for range 6 {
			items := randomItems(r, 2+r.IntN(5), 50)
			log.add(items)
			if r.IntN(3) == 0 { // What was settled before the damage is no loss.
				log.cursor.Settle(queue.Spans(items[:1])[0])
				items = items[1:]
			}
			switch last := len(log.blocks) - 1; r.IntN(4) {
			case 0:
				log.blocks, want = log.blocks[:last], want.Add(amountOf(items))
			case 1:
				log.blocks[last].Payload, want = []byte{0xff}, want.Add(amountOf(items))
			default:
				sound = append(sound, items...)
			}
		}
		for range 2 {
			b := openBacklog(t, log, &lost)
			wantItems(t, peek(t, b, queue.Mark{}, everything), sound)
			if lost != want || b.Waiting() != amountOf(sound) {
				t.Fatalf("%+v lost and %+v waiting, want %+v and %+v", lost, b.Waiting(), want, amountOf(sound))
			}
		}
	})
}

func TestBacklogLosesNothingToErrors(t *testing.T) {
	var lost queue.Mark
	failure := errors.New("no disk")
	log := &memoryLog{scanErr: failure, saveErr: failure}
	items := randomItems(rand.New(rand.NewPCG(1, 1)), 5, 50)
	log.add(items)
	b := openBacklog(t, log, &lost)
	if _, err := b.Peek(nil, queue.Mark{}, everything); !errors.Is(err, failure) || lost.Items > 0 {
		t.Fatalf("a failed read gave %v and lost %+v", err, lost)
	}
	log.scanErr = nil
	_, err := b.Settle(queue.Spans(items[:2]), true)
	if !errors.Is(err, failure) || !errors.Is(b.SetMode(queue.Stopped), failure) {
		t.Fatalf("a failed save gave %v", err)
	}
	wantItems(t, peek(t, b, queue.Mark{}, everything), items[2:])

	// Asking again, once the disk works, stores what the failures left in memory.
	log.saveErr = nil
	check(t, b.SetMode(queue.Stopped))
	b = openBacklog(t, log, &lost)
	if b.Mode() != queue.Stopped || b.Waiting().Items != 3 {
		t.Fatalf("after a restart the mode is %v and %+v wait", b.Mode(), b.Waiting())
	}
}

func TestAReaderThatKeepsUpReadsNothingBack(t *testing.T) {
	log := new(memoryLog)
	b := openBacklog(t, log, new(queue.Mark))
	b.Cache(true)
	r := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		items := randomItems(r, 20, 500)
		log.add(items)
		wantItems(t, peek(t, b, queue.Mark{}, everything), items)
		_, err := b.Settle(queue.Spans(items), false)
		check(t, err)
	}
	if log.scans > 0 {
		t.Fatalf("%d scans", log.scans)
	}
}
