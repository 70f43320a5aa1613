package queuetest

import (
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

func writeToManyLogs(s *site) {
	a, b := s.log("a"), s.log("b")
	Append(s, a, "first")
	shared := Blocks("both")
	at, err := queue.Submit(s.Backend, queue.Write{Appends: []queue.Append{
		{Log: a, Blocks: shared}, {Log: b, Blocks: shared}, {Log: b, Blocks: Blocks("last")},
	}}).Wait()
	if err != nil || at.Items != 1 {
		s.Fatalf("the write is at %v (%v)", at, err)
	}
	s.restart()
	s.wantWaiting(s.log("a"), "first", "both")
	s.wantWaiting(s.log("b"), "both", "last")
}

func moveBetweenLogs(s *site) {
	log, side := s.heldLog("q"), s.log("q/deferred-0")
	Append(s, log, "a", "b", "c")
	backlog, err := queue.OpenBacklog(log, queue.BacklogEvents{})
	s.must(err)
	items, err := backlog.Peek(nil, queue.Mark{Items: 1, Bytes: 1}, queue.Mark{Items: 1, Bytes: 1})
	s.must(err)
	moved, err := Move(s.Backend, backlog, log, side, items)
	if err != nil || moved.Items != 1 || backlog.Waiting().Items != 2 {
		s.Fatalf("%v moved and %v wait (%v)", moved, backlog.Waiting(), err)
	}
	backlog.Close()
	s.restart()
	s.wantWaiting(s.log("q"), "a", "c")
	s.wantWaiting(s.log("q/deferred-0"), "b")
}

func itemsByArrival(s *site) {
	log := s.log("q")
	for _, times := range [][]int64{{10, 20}, {30}, {40, 20}} {
		items := make([]queue.Item, len(times))
		for i, time := range times {
			items[i].Time = time
		}
		_, err := log.Append(queue.Encode(items)).Wait()
		s.must(err)
	}
	var got []uint64
	for it, err := range queue.ItemsIn(log, 0, queue.Period{Earliest: 20, Latest: 30}) {
		s.must(err)
		got = append(got, it.At.Items)
	}
	if !slices.Equal(got, []uint64{1, 2, 4}) {
		s.Fatalf("the period has the items %v", got)
	}
}

// Move takes items from a backlog's log to another, as a worker does. It returns the amount that it settled.
func Move(b queue.Backend, backlog *queue.Backlog, from, to queue.Log, items []queue.Item) (queue.Mark, error) {
	write := queue.Write{
		Appends:  []queue.Append{{Log: to, Blocks: queue.Encode(items)}},
		Reserved: true, Source: from, Settled: queue.Spans(items),
	}
	if _, err := queue.Submit(b, write).Wait(); err != nil {
		return queue.Mark{}, err
	}
	return backlog.Settle(write.Settled, false)
}
