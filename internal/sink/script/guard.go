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
	mu       sync.Mutex
	limits   limits
	started  time.Time // zero between events
	weighing bool
	samples  []metrics.Sample
	// base is the heap that the program's other packages had already taken.
	base int
}

func newGuard() *guard {
	g := &guard{
		ticker: time.NewTicker(guardInterval),
		samples: []metrics.Sample{
			{Name: "/memory/classes/heap/objects:bytes"},
			{Name: "/gc/heap/live:bytes"},
			{Name: "/gc/heap/allocs:bytes"},
		},
	}
	g.sleep()
	runtime.GC()
	g.base = g.heap().live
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
			if g.checkMemory() > g.limits.Memory && !g.weighing {
				g.weighing = true
				go g.weigh(g.started, g.heap())
			}
			if time.Since(g.started) > g.limits.Time {
				os.Exit(exitTime)
			}
		}
		g.mu.Unlock()
	}
}

// checkMemory returns the heap in use, garbage included. At twice the limit
// there is no time to find out how much of it is garbage, and it exits.
func (g *guard) checkMemory() int {
	used := g.heap().used
	if used > 2*g.limits.Memory {
		os.Exit(exitMemory)
	}
	return used
}

// verify exits if the script, which is paused in the caller, holds too much.
// Sampling alone would let a quick one publish first.
func (g *guard) verify() {
	g.mu.Lock()
	if g.checkMemory() > g.limits.Memory {
		runtime.GC()
		if g.heap().live > g.limits.Memory {
			os.Exit(exitMemory)
		}
	}
	g.mu.Unlock()
}

// weigh collects the garbage, and exits if the event that began at started held
// too much. The script runs on meanwhile, and the collector counts whatever it
// allocates as live, so that is taken off.
func (g *guard) weigh(started time.Time, before heap) {
	runtime.GC()
	g.mu.Lock()
	g.weighing = false
	after := g.heap()
	if g.started.Equal(started) && after.live-(after.allocated-before.allocated) > g.limits.Memory {
		os.Exit(exitMemory)
	}
	g.mu.Unlock()
}

// heap is in bytes: in use now, live at the last collection, and allocated ever.
type heap struct{ used, live, allocated int }

func (g *guard) heap() heap {
	metrics.Read(g.samples)
	value := func(i int) int { return int(g.samples[i].Value.Uint64()) }
	return heap{used: value(0) - g.base, live: value(1) - g.base, allocated: value(2)}
}
