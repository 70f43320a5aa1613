package disk

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

var (
	firstStressSeed = flag.Uint64("stress-seed", 0, "the first seed of TestConcurrentCallersKeepEveryPromise")
	stressSeeds     = flag.Int("stress-seeds", testkit.Size(2, 300), "how many seeds it runs")
)

// Several callers use the back end at once, while checkpoints and sweeps run and, with three seeds of four, file
// operations fail at random. A seed fixes what each caller does, but not how their steps interleave.
func TestConcurrentCallersKeepEveryPromise(t *testing.T) {
	t.Parallel()
	for n := range uint64(*stressSeeds) {
		seed := *firstStressSeed + n
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { stress(t, seed) }) {
			return
		}
	}
}

func stress(t *testing.T, seed uint64) {
	w := newWorkload(t, seed)
	defer os.RemoveAll(w.fs.root)
	defer w.fs.close()
	crashEvery := testkit.Size(61, 37)
	all := w.crashAfter(func(n int) bool { return n%crashEvery == 0 })
	if oneIn := []int{0, 20, 32, 44}[seed%4]; oneIn > 0 {
		random := rand.New(rand.NewPCG(seed, 2))
		w.fs.fail = func(int, string, string) error {
			if random.IntN(oneIn) > 0 {
				return nil
			}
			return []error{syscall.EIO, syscall.ENOSPC}[random.IntN(2)]
		}
	}
	w.tick = 2 * time.Millisecond
	w.open()

	var callers sync.WaitGroup
	for i, name := range []string{"live", "slow", "brief", "old", "far", "gone"} {
		c := &caller{
			w: w, name: name, random: rand.New(rand.NewPCG(seed, uint64(10+i))),
			log: w.logs[name], backlog: w.backlogs[name],
		}
		callers.Go(func() {
			if err := c.run(testkit.Size(20, 40)); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	callers.Wait()
	w.close(true)
	w.verifyAll("", *all)
}

// caller is one goroutine of a stress run. It has a log of its own, and shares "down" with the others.
type caller struct {
	w       *workload
	name    string
	random  *rand.Rand
	log     queue.Log
	backlog *queue.Backlog
}

func (c *caller) run(steps int) error {
	defer func() { _ = c.log.Close() }() // An injected failure may hit it.
	for step := range steps {
		c.publish(step)
		if c.random.IntN(15) == 0 { // A pause lets the journal become quiet, and so be swept.
			time.Sleep(10 * c.w.tick)
		}
		items, err := c.read()
		if err == nil && c.random.IntN(3) > 0 {
			err = c.consume(items)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// publish writes an event to the caller's log, and at times to the shared one in the same write.
func (c *caller) publish(step int) {
	size := []int{10, 900, 5000, 14_000}[c.random.IntN(4)]
	event := fmt.Sprintf("%.2s%d:%s", c.name, step, queuetest.Noise(c.random.Int(), size))
	blocks := blocksOf(event)
	write := queue.Write{Appends: []queue.Append{{Log: c.log, Blocks: blocks}}}
	parts := []placed{{c.name, event}}
	if c.random.IntN(3) == 0 {
		write.Appends = append(write.Appends, queue.Append{Log: c.w.logs["down"], Blocks: blocks})
		parts = append(parts, placed{"down", event})
	}
	c.w.promise(func() {
		c.w.unanswered = append(c.w.unanswered, parts)
		c.w.expect(parts, mayWait)
	})
	if !c.w.write(write) {
		return
	}
	c.w.promise(func() {
		c.w.unanswered = slices.DeleteFunc(c.w.unanswered, func(other []placed) bool { return other[0] == parts[0] })
		c.w.expect(parts, mustWait)
	})
}

// read returns the waiting items, which must be exactly those that were acknowledged and not settled.
func (c *caller) read() ([]queue.Item, error) {
	c.backlog.Cache(c.random.IntN(2) == 0)
	items, err := c.backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: 1 << 30, Bytes: 1 << 40})
	if err != nil {
		return nil, err
	}
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	found := c.parts(items)
	for _, part := range found {
		if f, known := c.w.fates[part]; !known || f == mustNot {
			return nil, fmt.Errorf("it read %.10q, which should not wait", part.event)
		}
	}
	for part, f := range c.w.fates {
		if part.log == c.name && f == mustWait && !slices.Contains(found, part) {
			return nil, fmt.Errorf("it did not read %.10q", part.event)
		}
	}
	return items, nil
}

func (c *caller) parts(items []queue.Item) (parts []placed) {
	for _, it := range items {
		parts = append(parts, placed{c.name, string(it.Data)})
	}
	return parts
}

// consume treats the items as crashLogs describes. "live" is also closed and opened again, and "old" is removed.
func (c *caller) consume(items []queue.Item) error {
	switch c.name {
	case "live":
		c.deliver(items, 1)
		if c.random.IntN(5) == 0 {
			c.backlog.Close()
			_ = c.log.Close() // An injected failure may hit it.
			return c.open()
		}
	case "slow":
		if len(items) > 0 && c.random.IntN(3) == 0 {
			c.w.moveToDead(items[0])
		} else {
			c.deliver(items, 6)
		}
	case "far":
		c.deliver(items, 4)
	default:
		c.deliver(items, 1)
		if err := c.log.Remove(); !errors.Is(err, queue.ErrNotEmpty) {
			return c.open()
		}
	}
	return nil
}

// deliver settles about one in so many of the items.
func (c *caller) deliver(items []queue.Item, oneIn int) {
	items = slices.DeleteFunc(items, func(queue.Item) bool { return c.random.IntN(oneIn) > 0 })
	c.w.settle(c.backlog, items, c.parts(items), c.random.IntN(2) == 0)
}

func (c *caller) open() error {
	log, backlog, err := c.w.openBacklog(c.name)
	if err == nil {
		c.log, c.backlog = log, backlog
	}
	return err
}
