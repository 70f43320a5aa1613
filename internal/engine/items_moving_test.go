package engine_test

import (
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/queue"
)

func TestAListHasTheItemsThatAreDeferredWhileItRuns(t *testing.T) {
	t.Parallel()
	for name, deferAt := range map[string]int{"before its first item": 0, "after its first item": 1} {
		t.Run(name, func(t *testing.T) {
			f := newRaceFixture(t, openDisk(t))
			f.config.Concurrency = 2
			f.configure()
			f.publish(20, 0)
			selected, err := f.queue.Select(ctl.Selection{})
			f.must(err)
			listed := map[queue.ID]int{}
			deferIfDue := func() {
				if len(listed) == deferAt {
					f.answer(batcher.Blocked)
					f.await("the deferral", func() bool { return f.waitingIn("q")+f.waitingIn("q.2") == 0 })
				}
			}
			deferIfDue()
			for item, err := range selected.Items(t.Context(), "") {
				f.must(err)
				listed[item.ID]++
				if listed[item.ID] > 1 {
					t.Errorf("%s is listed twice", item.Data)
				}
				deferIfDue()
			}
			if len(listed) != 20 {
				t.Errorf("the list has %d of the 20 items that wait", len(listed))
			}
		})
	}
}

func TestEveryNodeListsItemsThatWereJustDeferred(t *testing.T) {
	t.Parallel()
	cluster := clustertest.Start(t).NewCluster()
	nodes := []*raceFixture{newRaceFixture(t, cluster.Open(t)), newRaceFixture(t, cluster.Open(t))}
	for _, f := range nodes {
		f.answer(batcher.Blocked)
		f.configure()
	}
	nodes[0].publish(3, 0)
	for i, f := range nodes {
		f.await("the deferral", func() bool { return f.waitingIn("q") == 0 })
		if !f.queue.Subqueues()[0].HasWaiting() {
			t.Errorf("node %d takes the subqueue for empty", i)
		}
		selected, err := f.queue.Select(ctl.Selection{})
		f.must(err)
		if result, _ := selected.Count(t.Context(), nil); result.Count != 3 {
			t.Errorf("node %d finds %d of 3 items", i, result.Count)
		}
	}
}

func TestASubqueueIsNotEmptyWhileAnItemMovesBetweenDeferredLogs(t *testing.T) {
	t.Parallel()
	f := newRaceFixture(t, openDisk(t))
	f.answer(batcher.Blocked)
	f.configure()
	f.publish(1, 0)
	f.await("the deferral", func() bool { return f.waitingIn("q") == 0 })
	blocked, err := f.backend.openedLog("q/deferred-1")
	f.must(err)
	f.backend.mu.Lock()
	f.backend.beforeCursor = func(log queue.Log) {
		if log == blocked {
			f.answer(batcher.Failed)
			f.await("the move", func() bool { return f.waitingIn("q/deferred-1") == 0 })
		}
	}
	f.backend.mu.Unlock()
	if !f.queue.Subqueues()[0].HasWaiting() {
		t.Error("the subqueue is taken for empty")
	}
}
