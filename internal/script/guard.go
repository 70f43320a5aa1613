package script

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const guardInterval = 4 * time.Millisecond

// guard ends the child when an event takes too much time or memory. Exiting is
// the one way to stop a built-in, such as a regular expression, half way.
type guard struct {
	ticker *time.Ticker

	// mu is held while exiting, so that the event's reply cannot get out and
	// leave the blame to the next one.
	mu      sync.Mutex
	limits  limits
	started time.Time // zero between events
	samples []metrics.Sample
	// base is the heap that the program's other packages had already taken.
	base int
}

func newGuard() *guard {
	g := &guard{
		ticker:  time.NewTicker(guardInterval),
		samples: []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}},
	}
	g.sleep()
	runtime.GC()
	_, g.base = g.heap()
	go g.watch(os.Getppid())
	return g
}

func (g *guard) wake(l limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if l != g.limits {
		g.limits = l
		// The collector then keeps garbage from counting against the script.
		debug.SetMemoryLimit(int64(g.base + l.Memory))
	}
	g.ticker.Reset(guardInterval)
}

func (g *guard) sleep() { g.ticker.Stop() }

func (g *guard) begin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.started = time.Now()
}

// end reports whether the child holds too much memory to take another event.
func (g *guard) end() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.started = time.Time{}
	return g.checkMemory() > g.limits.Memory/2
}

func (g *guard) watch(parent int) {
	for range g.ticker.C {
		if os.Getppid() != parent {
			os.Exit(1)
		}
		g.mu.Lock()
		if !g.started.IsZero() {
			g.checkMemory()
			if time.Since(g.started) > g.limits.Time {
				os.Exit(exitTime)
			}
		}
		g.mu.Unlock()
	}
}

// checkMemory returns the heap in use, or exits. What is live is known only
// after a collection, so a heap far past the limit is not given that long.
func (g *guard) checkMemory() int {
	used, live := g.heap()
	if live > g.limits.Memory || used > g.limits.Memory*3/2 {
		os.Exit(exitMemory)
	}
	return used
}

func (g *guard) heap() (used, live int) {
	metrics.Read(g.samples)
	return int(g.samples[0].Value.Uint64()) - g.base, int(g.samples[1].Value.Uint64()) - g.base
}
