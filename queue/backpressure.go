package queue

import (
	"sync/atomic"
	"time"
)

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

// readerProgress says how far, and how fast, a backlog's items are being settled. Publishers read
// it with no lock, since the Backlog holds its own for as long as a slow disk takes to save a cursor.
type readerProgress struct {
	settledBytes atomic.Uint64
	settledAt    atomic.Int64 // in Unix nanoseconds
	fast         atomic.Bool
}

// record is given the amount that was just settled, and the amount that is settled in all.
func (p *readerProgress) record(added, total Mark) {
	now := time.Now().UnixNano()
	took := time.Duration(now - p.settledAt.Swap(now))
	p.settledBytes.Store(total.Bytes)
	p.fast.Store(float64(added.Bytes) >= took.Seconds()*fastReader)
}

func (p *readerProgress) isFast() bool {
	return p.fast.Load() && time.Since(time.Unix(0, p.settledAt.Load())) < fastFor
}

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
	if !b.progress.isFast() {
		return false
	}
	settled := b.progress.settledBytes.Load() // It is read first, so that it cannot be past the end.
	waiting := b.log.End().Bytes - settled
	return backpressureFrom < waiting && waiting < backpressureUntil
}
