package elasticsource

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	"github.com/bulkhub/bulkhub/internal/topology"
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

var (
	errNoIndex = fault.New(fault.Invalid,
		"the action names no index: give it an _index, put one in the URL before /_bulk, or set `index` on the queue")
	errEmptyID = fault.New(fault.Invalid, "the _id is empty: give it a value, or leave it out")
)

func (s *source) bulk(w http.ResponseWriter, r request) error {
	began := time.Now()
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the query: %v", err)
	}
	given, err := readDefaults(r.PathValue("index"), query)
	if err != nil {
		return err
	}
	body, err := s.daemon.Bodies.Read(w, r.Request)
	if err != nil {
		return err
	}
	defer body.Release() // Its share of the budget stands for the reply too, until the client has read that.
	if err := r.route.Inherit(r.Header, len(body.Bytes)); err != nil {
		return err
	}
	b := newBulk(destinationOf(r), given, query.Get("filter_path"))
	defer b.release()
	r.write.IDs = ingest.RequestIDs(r.Request, body.Bytes)
	r.write.Refused = b.refuseKept
	add := func(items []queue.Item) error { return r.write.Add(r.route, items) }
	if err := b.read(body.Bytes, r.write.Stamp, add); err != nil {
		return err
	}
	if err := r.write.Commit(); err != nil {
		return err
	}
	if n := b.reply.refused; n > 0 { // Some shippers drop these without a word.
		s.refused.WithLabelValues(r.label()).Add(float64(n))
		s.logRefusal.Do(func() {
			s.logger.Warn("refused actions of a _bulk request", "queue", r.label(), "actions", n, "first", b.reply.firstReason)
		})
	}
	b.reply.fit(r.UserAgent())
	b.reply.write(w, time.Since(began))
	return nil
}

// destination is what reading and answering a request needs to know of its queues.
type destination struct {
	name         string // stands in the reply for an index that a queue will choose
	needsIndex   bool   // No queue could place an action that names no index.
	keepsInvalid bool   // An action whose source is not JSON becomes a dead letter.
	eventIDs     bool   // Every bulk queue gives an action with no _id the event's id.
}

func destinationOf(r request) destination {
	targets := r.route.Targets
	takesAny := func(t *topology.Target) bool { return !t.Input.Bulk || t.Input.NamesIndex }
	otherIDs := func(t *topology.Target) bool {
		q := t.Input.Settings
		return t.Input.Bulk && (t.Input.ActionsOnly || q.DocumentID != schema.AutoID || q.IDField != "")
	}
	return destination{
		name:         r.PathValue("id"),
		needsIndex:   len(targets) > 0 && !slices.ContainsFunc(targets, takesAny),
		keepsInvalid: r.route.KeepsInvalid(),
		eventIDs:     !slices.ContainsFunc(targets, otherIDs),
	}
}

// bulk turns one request's actions into items and a reply. Its buffers are reused.
type bulk struct {
	defaults defaults
	to       destination
	reply    reply

	items     []queue.Item
	places    []int     // in the request, of the chunk's items that are kept
	rewritten []byte    // the data of those items that had to change
	failed    []failure // by the Scanner, and not yet in the reply

	// An action line that repeats the one before shares what was found for that.
	line, newLine []byte // newLine is empty if line can stay
	refused       bool
}

type failure struct {
	place int
	verb  split.Verb
	err   error
}

var bulks = sync.Pool{New: func() any { return new(bulk) }}

func newBulk(to destination, given defaults, filterPath string) *bulk {
	b := bulks.Get().(*bulk)
	b.defaults, b.to = given, to
	b.reply.reset(to, filterPath)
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
	scanner.KeepInvalid = b.to.keepsInvalid
	scanner.Failed = func(place int, a split.Action, err error) {
		if len(b.failed) <= maxRefused {
			b.failed = append(b.failed, failure{place, a.Verb, err})
		}
	}
	for {
		var err error
		b.items, err = scanner.Next(b.items[:0], chunk)
		if err != nil {
			return err
		}
		stamp(b.items)
		if kept := b.takeChunk(); len(kept) > 0 {
			if err := add(kept); err != nil {
				return err
			}
		}
		switch {
		case b.reply.refused+len(b.failed) > maxRefused:
			return fault.New(fault.TooLarge, "more than %d actions are bad, so nothing was stored; the first: %s",
				maxRefused, b.reply.firstReason)
		case b.reply.memory() > maxReply:
			return fault.New(fault.TooLarge, "the request has too many actions to answer; send fewer at once")
		case len(b.items) == 0:
			return nil
		}
	}
}

// takeChunk answers the items that were just read, and returns those to store.
func (b *bulk) takeChunk() []queue.Item {
	b.line = nil // A run's ids are consecutive only within a chunk.
	b.rewritten, b.places = b.rewritten[:0], b.places[:0]
	for i := range b.items {
		b.replyToFailed()
		if !b.take(&b.items[i]) {
			continue
		}
		if kept := len(b.places); kept < i {
			b.items[kept] = b.items[i]
		}
		b.places = append(b.places, b.reply.actions-1)
	}
	b.replyToFailed()
	return b.items[:len(b.places)]
}

// refuseKept answers for an item of the chunk that a queue has refused after all.
func (b *bulk) refuseKept(i int, err error) { b.reply.replace(b.places[i], err) }

// replyToFailed answers the actions that the Scanner left out at this place.
func (b *bulk) replyToFailed() {
	for len(b.failed) > 0 && b.failed[0].place == b.reply.actions {
		b.reply.refuse(b.failed[0].verb, b.failed[0].err)
		b.failed, b.line = b.failed[1:], nil
	}
}

// take answers an action, rewrites it if need be, and reports whether to store it.
func (b *bulk) take(it *queue.Item) bool {
	if it.Kind != queue.Action {
		it.Data = withPlainLine(it.Data)
		b.line = nil // A source that is not JSON may have more line ends, which CutLine does not expect.
	}
	line, _ := indexing.CutLine(it.Data, b.line)
	if bytes.Equal(line, b.line) {
		b.reply.repeat()
	} else {
		b.judge(line, it.ID)
	}
	if b.refused {
		return false
	}
	if len(b.newLine) > 0 {
		start := len(b.rewritten)
		b.rewritten = append(b.rewritten, b.newLine...)
		b.rewritten = append(b.rewritten, it.Data[len(line):]...)
		it.Data = b.rewritten[start:]
	}
	return true
}

// withPlainLine brings an action whose source is not JSON into the usual form, with its action line on one line.
func withPlainLine(data []byte) []byte {
	var line json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(data))
	_ = decoder.Decode(&line) // The Scanner has passed it.
	var plain bytes.Buffer
	_ = json.Compact(&plain, line)
	plain.WriteByte('\n')
	plain.Write(bytes.TrimLeft(data[decoder.InputOffset():], " \t\r\n"))
	return plain.Bytes()
}

func (b *bulk) judge(line []byte, id queue.ID) {
	a, _ := split.ParseAction(line) // The Scanner has passed it.
	var n names
	b.newLine, n = b.defaults.apply(b.newLine[:0], &a)
	b.line, b.refused = line, true
	switch {
	case n.index == nil && b.to.needsIndex:
		b.reply.refuse(a.Verb, errNoIndex)
	case n.id != nil && len(a.ID) == 0:
		b.reply.refuse(a.Verb, errEmptyID)
	default:
		b.refused = false
		b.reply.accept(a.Verb, n, id)
	}
}
