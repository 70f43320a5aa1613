package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// The daemon keeps little and allocates fast. Go's default, to collect when
	// the heap has doubled, would run the collector for every few requests while
	// the heap is small and waste memory once it is large. So it collects after
	// headroom more bytes, or minGrowth percent if that is more.
	headroom  = 24 << 20
	minGrowth = 40
	// leastHeap is the size that the runtime takes any smaller heap for.
	leastHeap = 4 << 20
)

// tuneRuntime leaves alone what the operator has set.
func tuneRuntime() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		paceCollector(100)
	}
}

// paceCollector runs again after each collection.
func paceCollector(percent int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	want := max(minGrowth, int(100*headroom/max(leastHeap, live[0].Value.Uint64())))
	if 4*want < 3*percent || 3*want > 4*percent { // A change stops the world.
		percent = want
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*int), paceCollector, percent)
}
