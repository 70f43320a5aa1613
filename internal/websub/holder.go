package websub

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// holder does all of the hub's work, on the node that has its lease. It alone
// writes the hub's keys, so its memory is their cache.
type holder struct {
	*service
	backlog  *queue.Backlog
	contents contents
	latest   *latestPushes
	runner   runner

	deliveries, redeliveries, fetches, refetches, verifications *limiter
	fetchBudget                                                 *semaphore.Weighted
	// Strangers can cause any number of failures, so only a sample is logged.
	warnDelivery, warnExpiry, warnFetch, warnVerification, warnStore rate.Sometimes

	appended chan struct{}
	stop     context.CancelFunc
	workers  sync.WaitGroup
	// serving is held for reading by each call, so that none outlasts Close.
	serving sync.RWMutex
	closed  bool
	// closing ends when Close begins, and with it any call that waits for a subscriber or a topic.
	closing      context.Context
	beginClosing context.CancelFunc
	// sweeping is held while updates leave their topics for latest. It is taken before mu.
	sweeping sync.Mutex

	// mu guards the rest, with every topic and subscriber. No I/O happens under it.
	mu           sync.Mutex
	topics       map[string]*topic
	subscribers  [shards]map[string]*subscriber
	subscribed   int // subscriptions, with those that are being stored
	requests     int
	hostRequests map[string]int
	indexed      queue.Mark // the updates before this are in their topics
	unsaved      [shards]bool
	sweepAt      time.Time // when the next sweep is due; zero is now
}

// topic is kept while it has a subscriber, an update or a stored state.
type topic struct {
	name        string // canonical
	subscribers map[*subscriber]struct{}
	subscribed  int
	updates     []update // that some subscriber may still need, oldest first

	write sync.Mutex // held while state is stored; taken before holder.mu
	state fetchState // zero if none is stored
	// pings counts pings, and seen is the count when the last fetch began.
	pings, seen uint64
	fetchedAt   time.Time
	timer       *time.Timer // set while a fetch gathers pings
	fetch       *job
	backingOff  bool
	failure     *ctl.Failure
}

// subscriber is a topic and a callback. It exists from the first request on, so
// that it misses nothing between its answer to the challenge and our storing it.
type subscriber struct {
	id, host string // A log names the host alone, as a callback's path is often its password.
	topic    *topic

	write        sync.Mutex    // held while subscription is stored; taken before holder.mu
	subscription *subscription // nil unless verified
	requests     []*request    // in order; the first is being verified
	verification *job
	changes      int // in progress

	next     uint64 // it needs no update numbered below this
	delivery *job
	failure  *ctl.Failure
}

func (s *service) hold() (queue.Holder, error) {
	h := &holder{
		service:       s,
		appended:      make(chan struct{}, 1),
		topics:        map[string]*topic{},
		hostRequests:  map[string]int{},
		deliveries:    newLimiter(deliverSlots),
		redeliveries:  newLimiter(redeliverSlots),
		fetches:       newLimiter(fetchSlots),
		refetches:     newLimiter(refetchSlots),
		verifications: newLimiter(verifySlots),
		fetchBudget:   semaphore.NewWeighted(fetchMemory),
	}
	h.runner.loops = map[*batcher.Loop]struct{}{}
	samples := []*rate.Sometimes{&h.warnDelivery, &h.warnExpiry, &h.warnFetch, &h.warnVerification, &h.warnStore}
	for _, sample := range samples {
		sample.First, sample.Interval = 10, 10*time.Second
	}
	for i := range h.subscribers {
		h.subscribers[i] = map[string]*subscriber{}
	}
	if err := h.open(); err != nil {
		return nil, fmt.Errorf("websub: %w", err)
	}
	h.closing, h.beginClosing = context.WithCancel(context.Background())
	h.contents = contents{backlog: h.backlog, budget: semaphore.NewWeighted(deliverMemory), held: map[uint64]*content{}}

	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.topics {
		h.scheduleFetch(t)
		for s := range t.subscribers {
			h.verifyNext(s)
		}
	}
	var ctx context.Context
	ctx, h.stop = context.WithCancel(context.Background())
	h.workers.Go(func() { h.followLog(ctx) })
	s.holder.Store(h)
	return h, nil
}

// open reads what is stored.
func (h *holder) open() (err error) {
	if err := h.load(); err != nil {
		return err
	}
	h.latest, err = openLatestPushes(h.latestLog)
	if err != nil {
		return err
	}
	for name := range h.latest.spans {
		h.topicNamed(name) // A sweep drops its content if it has no subscriber left.
	}
	h.backlog, err = queue.OpenBacklog(h.log, queue.BacklogEvents{Appended: h.wakeIndex, Damaged: h.countDamage})
	return err
}

func (h *holder) countDamage(lost queue.Mark) {
	h.metrics.updates.WithLabelValues("damaged").Add(float64(lost.Items))
	h.logger.Error("WebSub updates were lost to damage on disk; delivery goes on after them", "updates", lost.Items)
}

// Close implements queue.Holder.
func (h *holder) Close() {
	h.beginClosing()
	h.holder.CompareAndSwap(h, nil)
	h.serving.Lock()
	h.closed = true
	h.serving.Unlock()
	h.runner.close()
	h.stop()
	h.workers.Wait()
	h.backlog.Close()
}

func (h *holder) topicNamed(name string) *topic {
	t := h.topics[name]
	if t == nil {
		t = &topic{name: name, subscribers: map[*subscriber]struct{}{}}
		h.topics[name] = t
	}
	return t
}

func (h *holder) find(id string) *subscriber { return h.subscribers[shardOf(id)][id] }

func (h *holder) subscriberFor(t terms) (s *subscriber, isNew bool) {
	id := idOf(t.Topic, t.Callback)
	s = h.find(id)
	if s != nil {
		return s, false
	}
	s = &subscriber{id: id, host: hostOf(t.Callback), topic: h.topicNamed(canonical(t.Topic)), next: t.From}
	h.subscribers[shardOf(id)][id] = s
	s.topic.subscribers[s] = struct{}{}
	return s, true
}

// forgetIfUnused drops a subscriber that has no subscription, no request and no change in progress.
func (h *holder) forgetIfUnused(s *subscriber) {
	if s.subscription == nil && len(s.requests) == 0 && s.changes == 0 && h.find(s.id) == s {
		delete(h.subscribers[shardOf(s.id)], s.id)
		delete(s.topic.subscribers, s)
		h.sweepSoon()
	}
}

func (h *holder) sweepSoon() { h.sweepAt = time.Time{} }

// storeFailed logs an error that the next sweep, or the next start, makes up for.
func (h *holder) storeFailed(err error) {
	if err != nil {
		h.warnStore.Do(func() { h.logger.Warn("cannot store WebSub's progress; a restart would repeat work", "error", err) })
	}
}
