package websub

import (
	"context"
	"errors"
	"net/http"
	"sort"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// update is an item of the log, without its content.
type update struct {
	queue.Span
	time    int64
	fetched bool
}

func (u update) number() uint64 { return u.From.Items }
func (u update) size() int64    { return int64(u.To.Bytes - u.From.Bytes) }
func (u update) weight() int64  { return u.size() + updateWeight }

// from returns the topic's updates from a number on.
func (t *topic) from(number uint64) []update {
	return t.updates[sort.Search(len(t.updates), func(i int) bool { return t.updates[i].number() >= number }):]
}

func (s *subscriber) waiting() []update { return s.topic.from(s.next) }

// appendUpdate returns once the content is durable. Any node may call it.
func (s *service) appendUpdate(topic string, header http.Header, body []byte, fetched bool) error {
	s.measureWeight.Do(func() {
		if waiting, err := queue.Waiting(s.log); err == nil {
			s.weight.Store(int64(waiting.Bytes + waiting.Items*updateWeight))
		}
	})
	if used := max(s.weight.Load(), s.log.Size()); used >= maxStored || fetched && used >= maxFetched {
		return fault.New(fault.QueueFull, "the updates that subscribers are yet to get fill the hub's %d GiB; "+
			"`hubctl websub list --failing` shows who holds them", maxStored>>30)
	}
	meta, origin := &queue.Meta{Topic: topic, Method: http.MethodPost, Header: header}, "pushed"
	if fetched {
		meta.Method, origin = http.MethodGet, "fetched"
	}
	items := []queue.Item{{Meta: meta, Data: body}}
	queue.Stamp(items, queue.NewIDs(1))
	if _, err := s.log.Append(queue.Encode(items)).Wait(); err != nil {
		return err
	}
	s.metrics.updates.WithLabelValues(origin).Inc()
	return nil
}

func (h *holder) wakeIndex() {
	select {
	case h.appended <- struct{}{}:
	default:
	}
}

// followLog gives each update to its topic's subscribers. Sweeps begin once it
// has caught up: before that, they would save less progress than was made.
func (h *holder) followLog(ctx context.Context) {
	var sweeps sync.Once
	for failures := 0; ctx.Err() == nil; {
		var again <-chan time.Time
		more, err := h.index()
		switch {
		case err != nil:
			h.warnStore.Do(func() { h.logger.Error("cannot read WebSub's updates; trying again", "error", err) })
			failures++
			again = time.After(backoff.After(failures))
		case more:
			continue
		default:
			failures = 0
			sweeps.Do(func() { h.workers.Go(func() { h.keepSweeping(ctx) }) })
		}
		select {
		case <-h.appended:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// index takes in the next few updates, and reports whether there were any.
func (h *holder) index() (more bool, err error) {
	end := h.log.End()
	items, err := h.backlog.Peek(nil, h.indexed, queue.Mark{Items: 1024, Bytes: 1 << 20})
	if err != nil {
		return false, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(items) == 0 {
		h.indexed = end
		return false, nil
	}
	changed := map[*topic]struct{}{}
	for _, it := range items {
		t := h.topicNamed(topicOf(it.Meta))
		fetched := t.name != "" && it.Meta.Method == http.MethodGet
		t.updates = append(t.updates, update{queue.Span{From: it.At, To: it.End()}, it.Time, fetched})
		changed[t] = struct{}{}
		h.indexed = it.End()
	}
	for t := range changed {
		for s := range t.subscribers {
			h.deliverNext(s)
		}
	}
	h.sweepSoon()
	return true, nil
}

// topicOf returns an update's topic, which disk format 1 had as its only tag. m may be nil.
func topicOf(m *queue.Meta) string {
	switch {
	case m == nil:
		return ""
	case len(m.Tags) > 0:
		return m.Tags[0]
	}
	return m.Topic
}

// contents keeps one copy of each update that is being sent.
type contents struct {
	backlog *queue.Backlog
	budget  *semaphore.Weighted

	mu   sync.Mutex
	held map[uint64]*content
}

type content struct {
	users int // guarded by contents.mu

	mu   sync.Mutex
	item *queue.Item
}

var errLost = errors.New("the update is no longer in the log")

// use calls f with an update's item, which never changes.
func (c *contents) use(ctx context.Context, u update, f func(*queue.Item)) error {
	cost := min(u.size(), deliverMemory)
	if cost <= smallContent {
		cost = 0
	}
	c.mu.Lock()
	held := c.held[u.number()]
	if held == nil {
		held = new(content)
		c.held[u.number()] = held
	}
	held.users++
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		held.users--
		if held.users > 0 {
			return
		}
		delete(c.held, u.number())
		if held.item != nil {
			c.budget.Release(cost)
		}
	}()
	item, err := c.read(ctx, held, u, cost)
	if err == nil {
		f(item)
	}
	return err
}

func (c *contents) read(ctx context.Context, held *content, u update, cost int64) (*queue.Item, error) {
	held.mu.Lock()
	defer held.mu.Unlock()
	if held.item != nil {
		return held.item, nil
	}
	if cost > 0 { // Even a cost of nothing would wait in line.
		if err := c.budget.Acquire(ctx, cost); err != nil {
			return nil, err
		}
	}
	items, err := c.backlog.Peek(nil, u.From, queue.Mark{Items: 1})
	if err == nil && (len(items) == 0 || items[0].At != u.From) {
		err = errLost
	}
	if err != nil {
		c.budget.Release(cost)
		return nil, err
	}
	held.item = &items[0]
	return held.item, nil
}
