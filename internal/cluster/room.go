package cluster

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/queue"
)

// NATS has one limit for the whole log stream. Draining a full stream takes
// writes too, so the nodes stop publishers short of that limit and keep a reserve.

// roomClass says how much of the log stream a write may fill.
type roomClass int

const (
	// forPublishers stops short of the reserve.
	forPublishers roomClass = iota
	// forSideLogs may use half of the reserve. It is for dead letters and deferred items, which can pile up.
	forSideLogs
	// forFreeing may use all. It is for writes that let as much or more be deleted, such as a replay.
	forFreeing
)

const (
	// maxInFlight bounds the bytes on their way from one node to NATS, which heartbeats queue behind.
	maxInFlight = 8 << 20
	// nearlyFull is the room under which the writes in flight from all nodes could overrun a limit.
	nearlyFull = 8 * maxInFlight
	// usualReserve is enough that the largest request fits in each half.
	usualReserve = 256 << 20
)

// reserveOf returns the part of a stream that publishers cannot use.
func reserveOf(maxBytes int64) int64 { return min(maxBytes/4, max(maxBytes/20, usualReserve)) }

// usage is how full a stream is: its leader's last report, and the messages that were stored since.
type usage struct {
	mu       sync.Mutex
	maxBytes int64 // 0 for no limit
	bytes    int64
	asked    time.Time        // when the report was asked for
	reported uint64           // the last message that the report covers
	since    map[uint64]int64 // the size of each later message, by its number
}

// observe takes a report unless it has a later one. A deletion adds no message, so only asked tells its order.
func (u *usage) observe(info *jetstream.StreamInfo, asked time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.maxBytes = limitOf(info.Config)
	if info.State.LastSeq < u.reported || asked.Before(u.asked) {
		return
	}
	u.asked = asked
	u.reported, u.bytes = info.State.LastSeq, int64(info.State.Bytes)
	maps.DeleteFunc(u.since, func(seq uint64, _ int64) bool { return seq <= u.reported })
	for _, size := range u.since {
		u.bytes += size
	}
}

// add counts a message with that much data, unless it is counted already.
func (u *usage) add(seq uint64, data int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if seq <= u.reported || u.since[seq] != 0 {
		return
	}
	if u.since == nil {
		u.since = map[uint64]int64{}
	}
	u.since[seq] = int64(data) + recordOverhead
	u.bytes += u.since[seq]
}

// limit returns how many bytes the stream may hold, or 0.
func (u *usage) limit() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.maxBytes
}

// free returns the bytes that writes of a class may still add.
func (u *usage) free(class roomClass) int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.maxBytes == 0 {
		return unlimited
	}
	var kept int64
	switch class {
	case forPublishers:
		kept = reserveOf(u.maxBytes)
	case forSideLogs:
		kept = reserveOf(u.maxBytes) / 2
	}
	return max(0, u.maxBytes-kept-u.bytes)
}

// isLow reports whether publishers are refused, or soon will be.
// Queues' retained items give way well before that, and it must not make them free more than they lack.
func (u *usage) isLow() bool {
	limit := u.limit()
	return u.free(forPublishers) < min((limit-reserveOf(limit))/16, nearlyFull)
}

// measureIfLow learns at once what a trim has freed. Retained data goes on giving way until space is no longer low.
func (s *stream) measureIfLow() {
	if !s.usage.isLow() {
		return
	}
	_ = s.attempt(func(ctx context.Context) error { // The next probe makes up for a failure.
		_, err := s.info(ctx)
		return err
	})
}

// Spaces implements queue.SpaceReporter. It counts one replica, and leaves out the reserve.
func (ls *logs) Spaces() []queue.Space {
	s := ls.data
	space := queue.Space{Name: s.config.Name}
	if limit := s.usage.limit(); limit > 0 {
		space.Total = limit - reserveOf(limit)
		space.Free = s.usage.free(forPublishers)
		space.Low = s.usage.isLow()
	}
	if s.usage.free(forPublishers) == 0 || errors.Is(s.health.problem(), errFull) {
		space.Refusal = errFull
	}
	return []queue.Space{space}
}

// admit waits until a message of a size may be sent. It returns errFull unless
// there is room for need bytes, which include what is still to come of the same append.
func (ls *logs) admit(class roomClass, size, need int64) (done func(), _ error) {
	s := ls.data
	if s.usage.free(class) < need {
		if err := s.sync(); err != nil { // The last report may be from before a trim.
			return nil, err
		}
	}
	// Near the limit a node sends one message at a time, so each node can overrun it by one at most.
	if s.usage.free(class)-need < nearlyFull {
		size = maxInFlight
	}
	if ls.inFlight.Acquire(s.ctx, size) != nil {
		return nil, errClosed
	}
	if s.usage.free(class) < need {
		ls.inFlight.Release(size)
		s.health.recordFull()
		return nil, errFull
	}
	return func() { ls.inFlight.Release(size) }, nil
}
