package main

import (
	"math"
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
	// leastGoal, or later if the heap is large.
	leastGoal = 44 << 20
	// A large heap may grow by liveGrowth percent, or by the size of its part with pointers,
	// which is what a collection costs. mostGrowth bounds both, in bytes, unless that part is huge.
	liveGrowth = 40
	mostGrowth = 48 << 20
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

// paceCollector sets the collector's pace anew after each collection.
func paceCollector() {
	collected := make(chan struct{}, 1)
	watchForCollection := func() { runtime.AddCleanup(new(*int), func(c chan struct{}) { c <- struct{}{} }, collected) }
	var current pace
	for {
		if want := wantedPace(); differs(want.percent, current.percent) || differs(want.limit, current.limit) {
			current = want
			current.set()
		}
		watchForCollection()
		select {
		case <-collected:
		case <-time.After(quiet):
			// At Go's own pace, the next burst soon causes a collection and so ends the rest.
			current = pace{percent: 100, limit: math.MaxInt64}
			current.set()
			debug.FreeOSMemory()
			<-collected
			watchForCollection()
			<-collected
		}
	}
}

// pace says when the collector runs. The percentage suits the heap that was live when it was chosen.
// The limit, in bytes, keeps it from multiplying a heap that has grown since.
type pace struct{ percent, limit int64 }

func (p pace) set() {
	debug.SetGCPercent(int(p.percent))
	debug.SetMemoryLimit(p.limit)
}

// differs ignores a small difference, since a change of pace stops the world.
func differs(a, b int64) bool { return min(a, b) < max(a, b)/10*9 }

func wantedPace() pace {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/scan/heap:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	live := int64(max(leastHeap, samples[0].Value.Uint64()))
	pointers := min(live, int64(samples[1].Value.Uint64()))
	stacks := int64(samples[2].Value.Uint64())
	growth := min(max(live*liveGrowth/100, pointers), mostGrowth)
	growth = max(growth, pointers*liveGrowth/100)
	goal := max(live+growth, leastGoal)
	// The runtime's own tables, and the room that is free within its pages, grow with the number of objects.
	overhead := max(leastGoal, pointers) / 2
	return pace{percent: max(1, 100*(goal-live)/live), limit: goal + overhead + stacks}
}
