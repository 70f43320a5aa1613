package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// counted is a Holder that answers with its node's name, and counts itself while it runs.
type counted struct {
	node    string
	running *atomic.Int64
}

func (h counted) Serve(context.Context, []byte) ([]byte, error) { return []byte(h.node), nil }
func (h counted) Close()                                        { h.running.Add(-1) }

func (c *cluster) compete(b *Backend, jobs ...string) (running *atomic.Int64) {
	running = new(atomic.Int64)
	for _, job := range jobs {
		_, err := b.Compete(job, func() (queue.Holder, error) {
			running.Add(1)
			return counted{b.Node(), running}, nil
		})
		c.must(err)
	}
	return running
}

func TestJobsSpreadAsNodesComeAndGo(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	jobs := make([]string, testkit.Size(60, 10002))
	for i := range jobs {
		jobs[i] = fmt.Sprint("job", i)
	}
	await := func(counts ...*atomic.Int64) {
		t.Helper()
		began := time.Now()
		testkit.Eventually(t, "an even spread", func() bool {
			each := int64(len(jobs) / len(counts))
			return !slices.ContainsFunc(counts, func(n *atomic.Int64) bool { return n.Load() != each })
		})
		t.Logf("%d jobs spread over %d nodes in %v", len(jobs), len(counts), time.Since(began))
	}
	leaver := c.open()
	first := c.compete(leaver, jobs...)
	await(first)
	second, third := c.compete(c.node(), jobs...), c.compete(c.node(), jobs...)
	await(first, second, third)
	c.must(leaver.Close())
	await(second, third)
}

func TestFrozenNodeCannotMoveTheCursorOrAppendAsTheHolder(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.options.heartbeatEvery = heartbeatEvery / 2
	a, b := c.node(), c.node()
	logA, logB := c.log(a, "q/dead"), c.log(b, "q/dead")
	onA := c.compete(a, "q")
	testkit.EventuallyEqual(t, "the jobs on a", 1, onA.Load)
	appendOnA, err := lease.Fence(logA)
	c.must(err)
	queuetest.Append(t, logA, "one")
	_, err = appendOnA(queuetest.Blocks("two")).Wait()
	c.must(err)
	if !a.Holds("q") || b.Holds("q") {
		t.Errorf("a holds the lease: %v; b: %v", a.Holds("q"), b.Holds("q"))
	}
	fence, _ := a.fence("q")
	tail := a.find("q/dead").currentTail()

	thaw := freeze(a)
	defer thaw()
	c.compete(b, "q")
	testkit.Eventually(t, "b to take over", func() bool {
		node, _ := b.Call(t.Context(), "q", nil)
		return string(node) == b.Node()
	})
	if onA.Load() != 0 || a.Holds("q") {
		t.Error("a still runs the job, although it can tell by its clock that the lease is over")
	}
	all := new(queue.Cursor)
	all.Settle(queue.Span{To: logA.End()})
	if err := logA.SaveCursor(all, true); !errors.Is(err, queue.ErrLeaseLost) {
		t.Errorf("saving without the lease gave %v", err)
	}
	// As if it had been frozen between its own check and the write.
	l := a.find("q/dead")
	l.mu.Lock()
	l.mine, l.fence, l.dirty = progress{cursor: all, freed: blank.freed}, fence, true
	l.mu.Unlock()
	if err := l.flush(); !errors.Is(err, queue.ErrLeaseLost) {
		t.Errorf("NATS answered a stale write with %v", err)
	}
	// Likewise for a fenced append, once the new holder has set its own fence.
	_, err = lease.Fence(logB)
	c.must(err)
	if _, err := l.storeAfter(tail, draftOf("checked before the freeze")); !errors.Is(err, errConflict) {
		t.Errorf("NATS answered a stale append with %v", err)
	}
	thaw()
	if _, err := appendOnA(queuetest.Blocks("after the thaw")).Wait(); !errors.Is(err, queue.ErrLeaseLost) {
		t.Errorf("a fenced append without the lease gave %v", err)
	}
	c.wantWaiting(logB, "one", "two")
	testkit.Eventually(t, "a to be a member again", func() bool { return len(b.Peers("q")) == 1 })
}

// A command that outlived its Holder would save that one's older cursor under the next one's fence.
func TestJobStartsAgainOnlyOnceItsCommandsHaveEnded(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	started := make(chan struct{}, 8)
	release, err := a.Compete("q", func() (queue.Holder, error) {
		started <- struct{}{}
		return queuetest.Serve(func(ctx context.Context, _ []byte) ([]byte, error) {
			a.restartJobs()
			<-ctx.Done()
			if await(t.Context(), started, time.Second) {
				return nil, errors.New("the next Holder has started")
			}
			return nil, nil
		}), nil
	})
	c.must(err)
	defer release()
	<-started
	_, err = a.Call(t.Context(), "q", nil)
	c.must(err)
	<-started
}

func TestStandInYields(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b := c.node(), c.node()
	a.Declare("q", queue.StandIn)
	onA := c.compete(a, "q")
	testkit.EventuallyEqual(t, "the jobs on the stand-in", 1, onA.Load)
	b.Declare("q", "settings")
	onB := c.compete(b, "q")
	testkit.EventuallyEqual(t, "the jobs on the other", 1, onB.Load)
	if peers := a.Peers("q"); onA.Load() != 0 || peers[b.Node()] != "settings" {
		t.Fatalf("the stand-in runs %d jobs and sees %v", onA.Load(), peers)
	}
}

func TestCallsCrossNodes(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b := c.node(), c.node()
	queuetest.CheckCalls(t, a, b)

	// A call that outlasts every timeout is served once.
	var served atomic.Int64
	defer queuetest.Hold(t, a, "slow", func(ctx context.Context, _ []byte) ([]byte, error) {
		served.Add(1)
		sleep(ctx, outageTimeout+pollFor)
		return []byte("done"), ctx.Err()
	})()
	if reply, err := b.Call(t.Context(), "slow", nil); err != nil || string(reply) != "done" || served.Load() != 1 {
		t.Errorf("got %q after %d runs (%v)", reply, served.Load(), err)
	}
	if _, err := b.Call(t.Context(), "unheld", nil); !fault.Is(err, fault.Unavailable) {
		t.Errorf("a call that no node serves gave %v", err)
	}
}

func TestOtherNodesWatchersHaveSeenAnUpdate(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b := c.node(), c.node()
	var seen [2]atomic.Int64
	for i, node := range []*Backend{a, b} {
		stop, err := node.WatchKeys("k/", func(_ string, value []byte) { seen[i].Store(int64(len(value))) })
		c.must(err)
		defer stop()
	}
	for size := range 10 {
		c.must(queue.Put(a, "k/1", make([]byte, size)))
		if seen[1].Load() != int64(size) {
			t.Fatalf("after update %d the other node has seen %d", size, seen[1].Load())
		}
	}

	// A node that does not answer is waited for until it knows that it may have missed something.
	thaw := freeze(b)
	defer thaw()
	c.must(queue.Put(a, "k/1", make([]byte, 20)))
	if b.Current() == nil {
		t.Fatal("a frozen node takes itself for current")
	}
	thaw()
	testkit.Eventually(t, "it to be current", func() bool { return b.Current() == nil })
	if seen[1].Load() != 20 {
		t.Fatalf("it is current, but has seen %d", seen[1].Load())
	}

	// A node that was away for so long that deletions have expired still learns of them.
	st := b.store.state
	subject := st.stream.subject(named(kindKey, "k/1"))
	c.must(a.store.state.stream.handle.Purge(t.Context(), jetstream.WithPurgeSubject(subject)))
	// The replica that it reads may lag behind the purge, as it could not behind a deletion that old.
	testkit.EventuallyEqual(t, "the value's size", 0, func() int64 {
		st.stream.applyMu.Lock()
		defer st.stream.applyMu.Unlock()
		st.apply(message{at: time.Now().Add(-2 * deletionTTL)}) // This news lay in its socket all that time.
		last, err := st.stream.lastSeq(t.Context())
		if err == nil {
			_, err = st.catchUp(1, last)
		}
		c.must(err)
		return seen[1].Load()
	})
}

func TestAssignmentIsEvenAndStable(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 2))
	for range 200 {
		offered, held := map[string]offers{}, map[string]string{}
		nodes, jobs := 1+random.IntN(5), random.IntN(40)
		for node := range nodes {
			offered[fmt.Sprint(node)] = offers{}
			for job := range jobs {
				offered[fmt.Sprint(node)][fmt.Sprint(job)] = ""
				held[fmt.Sprint(job)] = fmt.Sprint(random.IntN(nodes + 1)) // One is dead.
			}
		}
		// Each change of a lease brings another pass.
		for passes := 0; ; passes++ {
			plan := assign(offered, func(job string) string { return held[job] })
			if maps.Equal(plan, held) {
				break
			}
			held = plan
			if passes > 3 {
				t.Fatalf("%d jobs on %d nodes keep moving", jobs, nodes)
			}
		}
		load := make([]int, nodes)
		for _, node := range held {
			load[node[0]-'0']++
		}
		if slices.Max(load)-slices.Min(load) > 1 {
			t.Fatalf("the loads are %v", load)
		}
	}
}

func TestServerIsNotLinkedIn(t *testing.T) {
	t.Parallel()
	deps, err := exec.Command("go", "list", "-deps", "../../cmd/...", "../../hub").Output()
	hasClient := strings.Contains(string(deps), "nats.go/jetstream")
	if err != nil || !hasClient || strings.Contains(string(deps), "nats-server") {
		t.Fatalf("the programs depend on:\n%s%v", deps, err)
	}
}
