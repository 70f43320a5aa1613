package script

import (
	"fmt"
	"time"
)

// Parent and child speak gob over two pipes of their own, as the init of
// another package may print. The child sends greeting; then each request is
// answered by one reply for each event handled, sent at once, so that the parent
// knows which event a child died on.
const (
	childEnv  = "BULKHUB_SCRIPT_SANDBOX"
	greeting  = "bulkhub script sandbox 1"
	requestFD = 3
	replyFD   = 4

	// The exit codes of a child that ends itself.
	exitTime   = 91
	exitMemory = 92

	maxCalls = 5000
	// maxStack bounds recursion inside built-ins and the parser.
	maxStack = 32 << 20
)

// request with no Events only compiles Source, and gets one reply.
type request struct {
	Limits  limits
	Source  string
	SubTags []string
	Events  []Input
}

type reply struct {
	Output Output
	Last   bool
	// Spent asks for the child to be replaced: it holds so much memory that the
	// next script might be blamed for it.
	Spent bool
}

// limits hold for one event.
type limits struct {
	Time                  time.Duration
	Memory, Events, Bytes int
}

var (
	defaultLimits    = limits{Time: 5 * time.Second, Memory: 128 << 20, Events: 1000, Bytes: 32 << 20}
	recursionFailure = fmt.Sprintf("the script exceeded the recursion limit (%d calls, or %d MiB of stack)",
		maxCalls, maxStack>>20)
)

func (l limits) timeFailure() string {
	return fmt.Sprintf("the script exceeded the time limit of %v; "+
		"look for an endless loop or a slow regular expression", l.Time)
}

func (l limits) memoryFailure() string {
	return fmt.Sprintf("the script exceeded the memory limit of %d MiB", l.Memory>>20)
}
