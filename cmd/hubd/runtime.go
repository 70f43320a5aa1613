package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The daemon keeps little and allocates fast. Go's default, to collect when
	// the heap has doubled, would run the collector for every few requests while
	// the heap is small, and waste memory once it is large. So it collects at
	// leastGoal, or after minGrowth percent if that is more.
	leastGoal = 56 << 20
	minGrowth = 40
	// leastHeap is the size that the runtime takes any smaller heap for.
	leastHeap = 4 << 20
	// After this long with no collection, the burst is over and its memory goes back.
	quiet = 2 * time.Second
)

// tuneRuntime leaves alone what the operator has set.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		// A goroutine in fsync keeps its processor until the runtime notices. With few cores, that idles one.
		if n := runtime.GOMAXPROCS(0); n <= 4 {
			runtime.GOMAXPROCS(n + 1)
		}
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		go paceCollector()
	}
}

func paceCollector() {
	var (
		live      = []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		collected = make(chan struct{}, 1)
		percent   = 100
		rest      = time.NewTimer(quiet)
	)
	for {
		metrics.Read(live)
		want := max(minGrowth, int(100*leastGoal/max(leastHeap, live[0].Value.Uint64()))-100)
		if 10*want < 9*percent || 9*want > 10*percent { // A change stops the world.
			percent = want
			debug.SetGCPercent(percent)
		}
		runtime.AddCleanup(new(*int), func(c chan struct{}) { c <- struct{}{} }, collected)
		select {
		case <-collected:
			rest.Reset(quiet)
		case <-rest.C:
			debug.FreeOSMemory()
			<-collected
		}
	}
}
