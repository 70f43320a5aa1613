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
	// leastGoal, or later if the heap is large: after it has grown by a percentage
	// of what is live, or of the part with pointers, which is what a collection costs.
	leastGoal     = 44 << 20
	liveGrowth    = 40
	pointerGrowth = 300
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
	collected := make(chan struct{}, 1)
	await := func() { runtime.AddCleanup(new(*int), func(c chan struct{}) { c <- struct{}{} }, collected) }
	for percent := 0; ; {
		if want := growthPercent(); 10*want < 9*percent || 9*want > 10*percent { // A change stops the world.
			percent = want
			debug.SetGCPercent(percent)
		}
		await()
		select {
		case <-collected:
		case <-time.After(quiet):
			// At Go's own pace, the next burst soon causes a collection and so ends the rest.
			percent = 100
			debug.SetGCPercent(percent)
			debug.FreeOSMemory()
			<-collected
			await()
			<-collected
		}
	}
}

func growthPercent() int {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	live := int64(max(leastHeap, heap[0].Value.Uint64()))
	pointers := min(live, int64(heap[1].Value.Uint64()))
	return int(max(100*leastGoal/live-100, liveGrowth, pointerGrowth*pointers/live))
}
