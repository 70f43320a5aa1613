package cluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// newsDelay is how long news gets to arrive before it is taken for lost.
	newsDelay = 200 * time.Millisecond
	// outageProbeEvery is short, because an election alone can take nine seconds.
	outageProbeEvery = 125 * time.Millisecond
)

// follower keeps a node up to date with a stream. NATS republishes each message
// as news, which is quick but can be lost; a hole in the numbers is filled by reading.
type follower struct {
	// apply takes one message. catchUp applies the messages after one number, at least
	// up to another, and returns how far it got. They are called one at a time.
	apply   func(message)
	catchUp func(applied, target uint64) (uint64, error)

	news     *nats.Subscription
	applyMu  sync.Mutex
	applied  atomic.Uint64 // every message up to this one has been applied
	advanced signal

	syncMu   sync.Mutex
	syncedAt time.Time // what was acknowledged before this has been applied
	syncing  bool
	syncErr  error
	synced   signal
}

func (s *stream) follow() error {
	news, err := s.nc.Subscribe(s.config.RePublish.Destination, s.receiveNews)
	if err != nil {
		return err
	}
	s.news = news
	return s.syncOnce()
}

func (s *stream) receiveNews(news *nats.Msg) {
	m := s.parse(news)
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	if m.seq == 0 {
		return
	}
	// After a failure, the next news or probe tries again.
	if err := s.fillLocked(m.seq - 1); err != nil || m.seq <= s.applied.Load() {
		return
	}
	s.apply(m)
	s.applied.Store(m.seq)
	s.advanced.fire()
}

// fillLocked reads and applies the messages up to target that no news has brought.
func (s *stream) fillLocked(target uint64) error {
	applied := s.applied.Load()
	if applied >= target {
		return nil
	}
	applied, err := s.catchUp(applied, target)
	s.applied.Store(applied)
	s.advanced.fire()
	return err
}

// readThrough applies the messages after applied, at least up to target, and returns how far it got.
func (s *stream) readThrough(applied, target uint64, apply func(message)) (uint64, error) {
	for applied < target {
		batch, err := s.read(s.prefix+"*", applied+1, 4096, false)
		if err != nil {
			return applied, err
		}
		if len(batch) == 0 { // They have been deleted since.
			return target, nil
		}
		for _, m := range batch {
			apply(m)
			applied = m.seq
		}
	}
	return applied, nil
}

// reach returns once the messages up to a number have been applied.
func (s *stream) reach(seq uint64) error {
	if s.applied.Load() > 0 && s.advanced.until(s.ctx, newsDelay, func() bool { return s.applied.Load() >= seq }) {
		return nil
	}
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	return s.fillLocked(seq)
}

// sync returns once all that was acknowledged before the call, to any node, has
// been applied. Callers that wait together share one request.
func (s *stream) sync() error {
	asked := time.Now()
	for {
		next, outage := s.synced.next(), s.health.outage(outageTimeout)
		if outage != nil {
			return unavailable(outage)
		}
		s.syncMu.Lock()
		done, err := s.syncedAt.After(asked), s.syncErr
		if !done && !s.syncing {
			s.syncing = true
			go s.syncForWaiters()
		}
		s.syncMu.Unlock()
		if done {
			return nil
		}
		if !await(s.ctx, next, outageTimeout-time.Since(asked)) {
			return unavailable(cmp.Or(err, context.DeadlineExceeded))
		}
	}
}

func (s *stream) syncForWaiters() {
	err := s.syncOnce()
	if err != nil {
		sleep(s.ctx, retryEvery)
	}
	s.syncMu.Lock()
	s.syncing, s.syncErr = false, err
	s.syncMu.Unlock()
	s.synced.fire()
}

func (s *stream) syncOnce() error { return s.syncTo(s.lastSeq) }

func (s *stream) lastSeq(ctx context.Context) (uint64, error) {
	info, err := s.info(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// probe is syncTo by a request whose outcome is the stream's health. That is
// recorded first, because reading what was missed fails at once during an outage.
func (s *stream) probe(last func(context.Context) (uint64, error)) error {
	began := time.Now()
	return s.syncTo(func(ctx context.Context) (uint64, error) {
		seq, err := last(ctx)
		if errors.Is(err, errFull) { // It answers, and all but writes work.
			s.health.record(began, nil)
		} else {
			s.health.record(began, err)
		}
		return seq, err
	})
}

// syncTo syncs by a request that gives the number of the stream's last message.
func (s *stream) syncTo(last func(context.Context) (uint64, error)) error {
	began := time.Now()
	err := s.attempt(func(ctx context.Context) error {
		seq, err := last(ctx)
		if err != nil {
			return err
		}
		return s.reach(seq)
	})
	if err != nil {
		return err
	}
	s.syncMu.Lock()
	if began.After(s.syncedAt) {
		s.syncedAt = began
	}
	s.syncMu.Unlock()
	s.synced.fire()
	return nil
}

// probeRegularly runs probe until the Backend closes. Probes overlap, so that one
// that a dying server never answers does not put off the discovery of its successor.
func (s *stream) probeRegularly(probe func()) {
	interval := func() time.Duration {
		if s.health.outage(0) != nil {
			return outageProbeEvery
		}
		return s.heartbeatEvery
	}
	slots := make(chan struct{}, 1+attemptTimeout/outageProbeEvery)
	s.workers.Go(func() {
		for sleep(s.ctx, interval()) {
			select {
			case slots <- struct{}{}:
				s.workers.Go(func() {
					probe()
					<-slots
				})
			default:
			}
		}
	})
}
