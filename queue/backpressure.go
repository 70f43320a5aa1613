package queue

import "time"

// Many publishers get more of the processor than a queue's one reader. So they can outrun even a fast destination,
// and then every item is compressed, copied to a segment and read back, which slows both sides to about half.
// Large requests therefore wait a moment for a fast reader, while its backlog still fits in memory.
const (
	// A reader is fast if it has settled its last batch at fastReader bytes a second, within the last fastFor.
	fastReader = 48 << 20
	fastFor    = 100 * time.Millisecond

	// Publishers wait while the backlog is between these sizes. Beyond them it is on disk anyway.
	backpressureFrom  = backlogCacheBudget / 2
	backpressureUntil = backlogCacheBudget * 2

	// A request waits at most a millisecond for each bytesPerWait of it, and never longer than maxBackpressure.
	bytesPerWait    = 8 << 10
	maxBackpressure = 50 * time.Millisecond
)

// readerSpeed says how fast a backlog's items are being settled.
type readerSpeed struct {
	settledAt int64 // in Unix nanoseconds
	fast      bool
}

func (s *readerSpeed) record(settled Mark) {
	now := time.Now().UnixNano()
	s.fast = float64(settled.Bytes) >= time.Duration(now-s.settledAt).Seconds()*fastReader
	s.settledAt = now
}

func (s *readerSpeed) isFast() bool { return s.fast && time.Since(time.Unix(0, s.settledAt)) < fastFor }

// MaxBackpressure returns how long a request of so many bytes may wait in AwaitReader. For a small one it is 0.
func MaxBackpressure(bytes uint64) time.Duration {
	return min(time.Duration(bytes/bytesPerWait)*time.Millisecond, maxBackpressure)
}

// AwaitReader waits, at most until a deadline, while a fast reader is falling behind.
// It never waits for a destination that is slow or down.
func (b *Backlog) AwaitReader(deadline time.Time) {
	for b.needsBackpressure() && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

func (b *Backlog) needsBackpressure() bool {
	waiting := b.Waiting().Bytes
	b.mu.Lock()
	defer b.mu.Unlock()
	return backpressureFrom < waiting && waiting < backpressureUntil && b.speed.isFast()
}
