package websub

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/queue"
)

// What is stored is a released format, which docs/websub.md describes.
const (
	// logName names the log of updates, and the lease on all of the hub's work.
	logName = ".websub"
	// latestName names the log that keeps each topic's latest push.
	latestName = logName + "/latest"

	subscriptionKey = "websub/subscription/"
	requestKey      = "websub/request/"
	topicKey        = "websub/topic/"
	progressKey     = "websub/progress/"

	// shards keeps each record of progress small.
	shards = 64
)

// terms is what a subscriber asks for, in its own spelling.
type terms struct {
	Topic    string `json:"topic"`
	Callback string `json:"callback"`
	Secret   []byte `json:"secret,omitempty"`
	// From is the number of the first update in the log that may be for it.
	From uint64 `json:"from,omitempty"`
}

// subscription does not change: a renewal replaces it.
type subscription struct {
	terms
	Signature string    `json:"signature,omitempty"`
	Created   time.Time `json:"created"`
	// Expires is zero for a subscription that never ends, which only an operator can add.
	Expires time.Time `json:"expires,omitzero"`
}

func (s *subscription) endedBy(now time.Time) bool {
	return !s.Expires.IsZero() && !s.Expires.After(now)
}

// The values of hub.mode.
const (
	modeSubscribe   = "subscribe"
	modeUnsubscribe = "unsubscribe"
	modeDenied      = "denied"
	modePublish     = "publish"
)

// request is something that a callback is yet to be asked or told.
type request struct {
	terms
	Mode         string    `json:"mode"`
	LeaseSeconds uint64    `json:"lease_seconds,omitempty"`
	VerifyToken  []byte    `json:"verify_token,omitempty"`
	Reason       string    `json:"reason,omitempty"` // of a denial
	Time         time.Time `json:"time"`

	id     string
	stored bool
}

// fetchState is what is known of a topic's last content.
type fetchState struct {
	Topic        string `json:"topic"`
	Pinged       bool   `json:"pinged,omitempty"`
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"last_modified,omitempty"`
	Hash         string `json:"hash,omitempty"`
	// OtherHub and OtherSelf are the content's links, where they do not name this hub and this topic.
	OtherHub  string `json:"other_hub,omitempty"`
	OtherSelf string `json:"other_self,omitempty"`
}

// progress says that the subscribers of one shard need no update numbered
// below UpTo, except those in Behind. An old one is still true, so it is saved lazily.
type progress struct {
	UpTo   uint64            `json:"up_to"`
	Behind map[string]uint64 `json:"behind,omitempty"`
}

// shardOf keeps the order of ids. It is 0 for text that is not one.
func shardOf(id string) int {
	first, _ := strconv.ParseUint(id[:min(2, len(id))], 16, 8)
	return int(first) * shards / 256
}

// sharedLeases is what a cluster's back end adds.
type sharedLeases interface {
	// Holds reports whether this node may still act on a job's lease.
	Holds(name string) bool
}

// save stores a value, or with nil deletes the key.
// The lease is checked within the update, which starts again if the next holder writes the key first.
func save[T any](h *holder, key string, value *T) error {
	return h.backend.Update(key, func([]byte) ([]byte, error) {
		if leases, shared := h.backend.(sharedLeases); shared && !leases.Holds(logName) {
			return nil, queue.ErrLeaseLost
		}
		if value == nil {
			return nil, nil
		}
		return json.Marshal(value)
	})
}

// inParallel calls write for each value, many at once, and returns the first error.
func inParallel[T any](values []T, write func(T) error) error {
	var group errgroup.Group
	group.SetLimit(storeWriters)
	for _, value := range values {
		group.Go(func() error { return write(value) })
	}
	return group.Wait()
}

// readAll returns the values under a prefix, by the rest of their keys.
func readAll[T any](h *holder, prefix string) (map[string]*T, error) {
	values := map[string]*T{}
	stop, err := h.backend.WatchKeys(prefix, func(key string, data []byte) {
		value := new(T)
		if json.Unmarshal(data, value) == nil {
			values[strings.TrimPrefix(key, prefix)] = value
		} else if data != nil {
			h.logger.Error("a stored WebSub record cannot be read, and is ignored", "key", key)
		}
	})
	if err == nil {
		stop() // Only the holder writes them.
	}
	return values, err
}

// load fills a new holder from the store.
func (h *holder) load() error {
	subscriptions, err1 := readAll[subscription](h, subscriptionKey)
	requests, err2 := readAll[request](h, requestKey)
	states, err3 := readAll[fetchState](h, topicKey)
	saved, err4 := readAll[progress](h, progressKey)
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return err
	}
	end := h.log.End().Items
	if err := h.dropProgressBeyond(end, saved); err != nil {
		return err
	}
	var ahead []*subscriber // those that claim to start after the log's end
	for _, sub := range subscriptions {
		s := h.resume(sub.terms, saved, end)
		h.setSubscription(s, sub)
		if sub.From > end {
			sub.From = end
			ahead = append(ahead, s)
		}
	}
	var pending []*request
	for id, r := range requests {
		r.id, r.stored, r.From = id, true, min(r.From, end)
		pending = append(pending, r)
	}
	slices.SortFunc(pending, func(a, b *request) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.id, b.id)) })
	for _, r := range pending {
		h.addRequest(h.resume(r.terms, saved, end), r)
	}
	for _, state := range states {
		h.topicNamed(state.Topic).state = *state
	}
	return inParallel(ahead, func(s *subscriber) error { return save(h, subscriptionKey+s.id, s.subscription) })
}

// dropProgressBeyond forgets progress past the log's end. A log that was lost or
// restored uses those numbers again, and its new updates would be taken for delivered.
func (h *holder) dropProgressBeyond(end uint64, saved map[string]*progress) error {
	for shard, p := range saved {
		if p.UpTo <= end {
			continue
		}
		delete(saved, shard)
		if err := save[progress](h, progressKey+shard, nil); err != nil {
			return err
		}
	}
	return nil
}

// resume returns the subscriber for some terms, at the position that the saved progress gives it.
func (h *holder) resume(t terms, saved map[string]*progress, end uint64) *subscriber {
	s, isNew := h.subscriberFor(t)
	if !isNew {
		return s
	}
	s.next = min(t.From, end)
	if p := saved[strconv.Itoa(shardOf(s.id))]; p != nil {
		next, behind := p.Behind[s.id]
		if !behind {
			next = p.UpTo
		}
		s.next = max(s.next, next)
	}
	return s
}
