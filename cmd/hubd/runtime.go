package main

import (
	"os"
	"runtime"
)

// ballast stands for the least heap worth collecting. The daemon keeps little
// and allocates fast, so without it the collector would run for every few
// requests. Its pages are never touched and take no memory.
const ballast = 32 << 20

// tuneRuntime leaves alone what the operator has set. The tuning holds until release is called.
func tuneRuntime() (release func()) {
	var held []byte
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		held = make([]byte, ballast)
	}
	return func() { runtime.KeepAlive(held) }
}
