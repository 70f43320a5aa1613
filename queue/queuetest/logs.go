package queuetest

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/bulkhub/bulkhub/queue"
)

func (s *site) wantWaiting(log queue.Log, want ...string) {
	s.Helper()
	if got := Waiting(s, log); !slices.Equal(got, want) {
		s.Fatalf("%d items wait, want %d: got %.20q, want %.20q", len(got), len(want), got, want)
	}
}

func (s *site) settle(log queue.Log, from, to queue.Mark) {
	s.Helper()
	c, err := log.Cursor()
	s.must(err)
	c.Settle(queue.Span{From: from, To: to})
	s.must(log.SaveCursor(c, true))
}

func appendsInOrder(s *site) {
	log, other := s.log("q"), s.log("q.2")
	var want []string
	var commits []queue.Commit
	for i := range 200 {
		want = append(want, fmt.Sprintf("%03d", i))
		commits = append(commits, log.Append(Blocks(want[i])))
	}
	Append(s, other, "elsewhere")
	for i, c := range commits {
		if at, err := c.Wait(); err != nil || at != (queue.Mark{Items: uint64(i), Bytes: uint64(3 * i)}) {
			s.Fatalf("append %d is at %v (%v)", i, at, err)
		}
	}
	s.wantWaiting(log, want...)
	s.restart()
	log = s.log("q")
	if log.End() != (queue.Mark{Items: 200, Bytes: 600}) {
		s.Fatalf("after a restart the log ends at %v", log.End())
	}
	s.wantWaiting(log, want...)
	s.wantWaiting(s.log("q.2"), "elsewhere")
	s.must(s.Ready())
}

func concurrentAppends(s *site) {
	log := s.log("q")
	want := make([]string, 8*20*2)
	var wg sync.WaitGroup
	for writer := range 8 {
		wg.Go(func() {
			for i := range 20 {
				first, second := fmt.Sprint(writer, "a", i), fmt.Sprint(writer, "b", i)
				at, err := log.Append(append(Blocks(first), Blocks(second)...)).Wait()
				if err != nil {
					s.Error(err)
					return
				}
				want[at.Items], want[at.Items+1] = first, second
			}
		})
	}
	wg.Wait()
	s.wantWaiting(log, want...)
}

func scanFromAnywhere(s *site) {
	const blocks = 60
	log, other := s.log("q"), s.log("other")
	for i := range blocks {
		Append(s, log, Noise(i, 50<<10), "b", "c")
		Append(s, other, "x")
	}
	s.restart()
	log = s.log("q")
	for _, from := range []uint64{3*blocks - 1, 100, 0, 33, 34, 140, 3 * blocks, 3*blocks + 7} {
		next := min(from/3*3, 3*blocks)
		for block, err := range log.Scan(from) {
			s.must(err)
			if block.At.Items != next {
				s.Fatalf("a scan from %d gave a block at %d, want %d", from, block.At.Items, next)
			}
			next = block.End().Items
		}
		if next != 3*blocks {
			s.Fatalf("a scan from %d stopped at %d", from, next)
		}
	}
}

func largeItems(s *site) {
	want := []string{"before", Noise(1, 5<<20)}
	for i := range 12 {
		want = append(want, Noise(i, 200<<10))
	}
	log := s.log("q")
	Append(s, log, want[0])
	if at := Append(s, log, want[1:]...); at.Items != 1 {
		s.Fatalf("the append is at %v", at)
	}
	Append(s, log, "")
	s.restart()
	s.wantWaiting(s.log("q"), append(want, "")...)
}

func watchLog(s *site) {
	log := s.log("q")
	heard := make(chan queue.Mark, 8)
	log.Watch(func(added []queue.Stored) {
		if len(added) != 1 || added[0].End() != log.End() {
			s.Errorf("the watcher got %v while the log ends at %v", added, log.End())
		}
		heard <- log.End()
	})
	Append(s, log, "a", "b")
	if end := <-heard; end.Items != 2 {
		s.Fatalf("the watcher saw the end at %v", end)
	}
	log.Watch(nil)
	Append(s, log, "c")
	if len(heard) > 0 {
		s.Fatal("a watcher was called after it was cleared")
	}
}

func cursorSurvives(s *site) {
	log := s.heldLog("q")
	Append(s, log, "a", "b", "c", "d")
	c := &queue.Cursor{Mode: queue.Stopped}
	c.Settle(queue.Span{To: queue.Mark{Items: 1, Bytes: 1}})
	s.must(log.SaveCursor(c, true))
	c.Settle(queue.Span{From: queue.Mark{Items: 2, Bytes: 2}, To: queue.Mark{Items: 3, Bytes: 3}})
	s.wantWaiting(log, "b", "c", "d")
	s.must(log.SaveCursor(c, false))
	s.wantWaiting(log, "b", "d")

	s.restart() // A clean stop keeps even what was not synced.
	log = s.log("q")
	s.wantWaiting(log, "b", "d")
	if c, err := log.Cursor(); err != nil || c.Mode != queue.Stopped {
		s.Fatalf("the mode is lost: %v, %v", c, err)
	}
}

// fill appends 2 MiB under a small limit, and returns the place of each item and of the end.
func (s *site) fill(log queue.Log) (marks []queue.Mark) {
	log.Limit(2 << 20)
	for i := range 32 {
		marks = append(marks, Append(s, log, Noise(i, 64<<10)))
	}
	if size := log.Size(); size < 2<<20 || size > 3<<20 {
		s.Fatalf("2 MiB take up %d bytes", size)
	}
	return append(marks, log.End())
}

func storageGivenBack(s *site) {
	log := s.heldLog("q")
	marks := s.fill(log)
	s.settle(log, marks[0], marks[24])
	if log.Size() > 1<<20 {
		s.Fatalf("a quarter of 2 MiB takes up %d bytes", log.Size())
	}
	s.settle(log, marks[0], marks[32])
	if log.Size() > 1<<10 {
		s.Fatalf("a drained log takes up %d bytes", log.Size())
	}
	s.restart()
	log = s.log("q")
	if Append(s, log, "next") != marks[32] {
		s.Fatalf("the numbering did not survive: the log ends at %v, after %v", log.End(), marks[32])
	}
	s.wantWaiting(log, "next")
}

func holeGivenBack(s *site) {
	log := s.heldLog(".inbox")
	marks := s.fill(log)
	s.settle(log, marks[1], marks[16])
	s.settle(log, marks[1], marks[31])
	if log.Size() > 1<<20 {
		s.Fatalf("two items of 64 KiB take up %d bytes", log.Size())
	}
	s.restart()
	s.wantWaiting(s.log(".inbox"), Noise(0, 64<<10), Noise(31, 64<<10))
}

func listAndRemove(s *site) {
	wantListed := func(want ...string) {
		s.Helper()
		logs, err := s.Logs()
		s.must(err)
		var got []string
		for _, stored := range logs {
			got = append(got, stored.Name)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			s.Fatalf("the logs are %q, want %q", got, want)
		}
	}
	unused, log := s.log("unused"), s.log("q")
	release := Hold(s, s.Backend, "q", nil)
	for _, l := range []queue.Log{log, s.log("q/dead"), s.log(".inbox")} {
		Append(s, l, "a")
	}
	wantListed(".inbox", "q", "q/dead")
	if err := log.Remove(); !errors.Is(err, queue.ErrNotEmpty) {
		s.Fatalf("removing a log with an item: %v", err)
	}
	c := &queue.Cursor{Mode: queue.Stopped}
	c.Settle(queue.Span{To: log.End()})
	s.must(log.SaveCursor(c, false))
	release()
	s.must(errors.Join(log.Remove(), unused.Remove()))
	wantListed(".inbox", "q/dead")

	s.restart()
	wantListed(".inbox", "q/dead")
	log = s.log("q")
	if c, err := log.Cursor(); err != nil || c.Mode != queue.Running || log.Size() != 0 {
		s.Fatalf("a removed log left %v and %d bytes (%v)", c, log.Size(), err)
	}
	Append(s, log, "b")
	s.wantWaiting(log, "b")
	wantListed(".inbox", "q", "q/dead")
}

func closedLog(s *site) {
	log := s.heldLog("q")
	inProgress := log.Append(Blocks("a"))
	s.must(log.Close())
	_, err := inProgress.Wait()
	s.must(err)
	if _, err := log.Append(Blocks("b")).Wait(); err == nil || log.SaveCursor(new(queue.Cursor), true) == nil {
		s.Fatal("a closed log takes writes")
	}
	s.wantWaiting(s.log("q"), "a")
}

// backlogModel runs seeded appends, settles and restarts against a slice.
func backlogModel(s *site) {
	random := rand.New(rand.NewPCG(8, 1))
	var model []string
	for range 3 {
		log := s.heldLog("q")
		log.Limit(256 << 10)
		backlog, err := queue.OpenBacklog(log, queue.BacklogEvents{
			Damaged: func(lost queue.Mark) { s.Errorf("%v counted as damage", lost) },
		})
		s.must(err)
		for range 50 {
			backlog.Cache(random.IntN(2) == 0)
			texts := make([]string, 1+random.IntN(4))
			for i := range texts {
				texts[i] = Noise(random.Int(), random.IntN(8<<10))
			}
			Append(s, log, texts...)
			model = append(model, texts...)

			items, err := backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: math.MaxUint64, Bytes: math.MaxUint64})
			s.must(err)
			if !slices.EqualFunc(items, model, func(it queue.Item, text string) bool { return string(it.Data) == text }) {
				s.Fatalf("the backlog's %d items are not the model's %d", len(items), len(model))
			}
			from := random.IntN(len(items)) * random.IntN(2)
			to := min(len(items), from+random.IntN(6))
			_, err = backlog.Settle(queue.Spans(items[from:to]), random.IntN(2) == 0)
			s.must(err)
			model = slices.Delete(model, from, to)
		}
		backlog.Close()
		s.restart()
	}
	s.wantWaiting(s.log("q"), model...)
}
