package elasticsource

import (
	"bytes"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	// chunk is how many actions are read, rewritten and encoded at a time.
	chunk = 1024
	// maxRefused bounds the errors that one request holds.
	maxRefused = 10_000
	// maxPooled is the most memory that a finished request leaves for the next.
	maxPooled = 4 << 20
)

const (
	noIndex = "the action names no index: give it an _index, put one in the URL before /_bulk, or set `index` on the queue"
	emptyID = "the _id is empty: give it a value, or leave it out"
)

func (d *door) bulk(w http.ResponseWriter, r *http.Request, to target) error {
	began := time.Now()
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the query: %v", err)
	}
	given, err := readDefaults(r.PathValue("index"), query)
	if err != nil {
		return err
	}
	body, err := d.bodies.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release() // Its share of the budget stands for the reply too, until the client has read that.
	b := newBulk(to.config, given, query.Get("filter_path"))
	defer b.release()
	to.write.IDs = ingest.RequestIDs(r, body.Bytes)
	add := func(items []queue.Item) error { return to.write.Add(to.route, items) }
	if err := b.read(body.Bytes, to.write.Stamp, add); err != nil {
		return err
	}
	if err := to.write.Commit(); err != nil {
		return err
	}
	if n := b.reply.refused; n > 0 { // Some shippers drop these without a word.
		d.refused.WithLabelValues(to.config.ID).Add(float64(n))
		d.logRefusal.Do(func() {
			d.logger.Warn("refused actions of a _bulk request", "queue", to.config.ID, "actions", n, "first", b.reply.firstReason)
		})
	}
	b.reply.fit(r.UserAgent())
	b.reply.write(w, time.Since(began))
	return nil
}

// bulk turns one request's actions into items and a reply. Its buffers are reused.
type bulk struct {
	defaults     defaults
	queueIndexes bool // an action needs no index of its own
	reply        reply

	items     []queue.Item
	rewritten []byte    // the data of those items that had to change
	failed    []failure // by the Scanner, and not yet in the reply
	next      int       // the place of the next action in the request

	// An action line that repeats the one before shares what was found for that.
	line, newLine []byte // newLine is empty if line can stay
	refusal       string
}

type failure struct {
	place int
	verb  split.Verb
	err   error
}

var bulks = sync.Pool{New: func() any { return new(bulk) }}

func newBulk(config *schema.Queue, given defaults, filterPath string) *bulk {
	b := bulks.Get().(*bulk)
	*b = bulk{defaults: given, queueIndexes: config.NamesIndex(), reply: b.reply, items: b.items, rewritten: b.rewritten, newLine: b.newLine}
	b.reply.reset(config, filterPath)
	return b
}

func (b *bulk) release() {
	clear(b.items[:cap(b.items)])
	b.line, b.failed = nil, nil
	if cap(b.rewritten)+cap(b.newLine)+b.reply.memory() <= maxPooled {
		bulks.Put(b)
	}
}

// read gives add the items to store, a chunk at a time. An error fails the whole request.
func (b *bulk) read(body []byte, stamp func([]queue.Item), add func([]queue.Item) error) error {
	scanner := split.NewScanner(split.Actions, body)
	scanner.Failed = func(place int, a split.Action, err error) {
		if len(b.failed) <= maxRefused {
			b.failed = append(b.failed, failure{place, a.Verb, err})
		}
	}
	for {
		var err error
		if b.items, err = scanner.Next(b.items[:0], chunk); err != nil {
			return err
		}
		stamp(b.items)
		b.line = nil // A run's ids are consecutive only within a chunk.
		b.rewritten = b.rewritten[:0]
		kept := b.items[:0]
		for i := range b.items {
			b.replyToFailed()
			if it := &b.items[i]; b.take(it) {
				kept = append(kept, *it)
			}
		}
		b.replyToFailed()
		switch {
		case b.reply.refused+len(b.failed) > maxRefused:
			return fault.New(fault.TooLarge, "more than %d actions are bad, so nothing was stored; the first: %s", maxRefused, b.reply.firstReason)
		case b.reply.memory() > maxReply:
			return fault.New(fault.TooLarge, "the request has too many actions to answer; send fewer at once")
		case len(b.items) == 0:
			return nil
		case len(kept) > 0:
			if err := add(kept); err != nil {
				return err
			}
		}
	}
}

// replyToFailed answers the actions that the Scanner left out at this place.
func (b *bulk) replyToFailed() {
	for ; len(b.failed) > 0 && b.failed[0].place == b.next; b.next++ {
		b.reply.refuse(b.failed[0].verb, b.failed[0].err.Error())
		b.failed, b.line = b.failed[1:], nil
	}
}

// take answers an action, rewrites it if need be, and reports whether to store it.
func (b *bulk) take(it *queue.Item) bool {
	b.next++
	line := it.Data
	if end := bytes.IndexByte(line, '\n'); end >= 0 {
		line = line[:end]
	}
	if bytes.Equal(line, b.line) {
		b.reply.repeat(b.refusal != "")
	} else {
		b.judge(line, it.ID)
	}
	if b.refusal != "" {
		return false
	}
	if len(b.newLine) > 0 {
		start := len(b.rewritten)
		b.rewritten = append(append(b.rewritten, b.newLine...), it.Data[len(line):]...)
		it.Data = b.rewritten[start:]
	}
	return true
}

func (b *bulk) judge(line []byte, id queue.ID) {
	a, _ := split.ParseAction(line) // The Scanner has passed it.
	var n names
	b.newLine, n = b.defaults.apply(b.newLine[:0], &a)
	switch b.line = line; {
	case n.index == nil && !b.queueIndexes:
		b.refusal = noIndex
	case n.id != nil && len(a.ID) == 0:
		b.refusal = emptyID
	default:
		b.refusal = ""
		b.reply.accept(a.Verb, n, id)
		return
	}
	b.reply.refuse(a.Verb, b.refusal)
}
