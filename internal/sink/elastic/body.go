package elasticsink

import (
	"bytes"
	"errors"
	"hash/maphash"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/queue"
)

// WriteBody implements httpsink.Format.
func (p *protocol) WriteBody(body *httpsink.Body, items []queue.Item, maxBytes int) (taken int, misfit string) {
	resolver := p.rules.NewResolver()
	w := actionWriter{omit: p.quirks.load()}
	seen := documentSet{expected: len(items)}
	defer seen.release()
	body.Text = append(body.Text, p.head...)
	for i := range items {
		action, err := resolve(resolver, &items[i])
		if err != nil && i == 0 {
			return countMisfits(resolver, items, err.Error()), err.Error()
		}
		if err != nil || action.ID != nil && !seen.add(action, p.placeIsKnown(action, w.omit)) {
			break
		}
		before := body.Len()
		body.Text = w.appendLine(body.Text, action, items[i].ID)
		if action.Verb != split.Delete {
			body.Add(action.Source)
			body.Text = append(body.Text, '\n')
		}
		if i > 0 && body.Len()+len(p.tail) > maxBytes {
			body.Truncate(before)
			break
		}
		taken++
	}
	body.Text = append(body.Text, p.tail...)
	if seen.hasRepeat {
		p.hasRepeatedID.Store(true)
	}
	return taken, ""
}

// placeIsKnown reports whether an action will reach the document that it names. A pipeline may drop it or send it
// anywhere, and without its _id it makes a document of its own.
func (p *protocol) placeIsKnown(a *indexing.Action, omit *omissions) bool {
	return a.Pipeline == nil && !p.urlPipeline && omit.sendsID(a)
}

// resolve also takes an item of raw bytes, which a queue holds if its format was changed.
func resolve(resolver *indexing.Resolver, it *queue.Item) (*indexing.Action, error) {
	if it.Kind == queue.JSON || it.Kind == queue.Action {
		return resolver.Resolve(it)
	}
	line, misfit := httpsink.JSONLine(it.Data)
	if misfit != "" {
		return nil, errors.New(misfit)
	}
	return resolver.Resolve(&queue.Item{Time: it.Time, Kind: queue.JSON, Data: line})
}

// countMisfits returns how many of the first items cannot be sent for the same reason.
func countMisfits(resolver *indexing.Resolver, items []queue.Item, reason string) int {
	for i := range items {
		if _, err := resolve(resolver, &items[i]); err == nil || err.Error() != reason {
			return i
		}
	}
	return len(items)
}

// actionWriter writes the action lines of one body.
type actionWriter struct {
	omit *omissions
	// opening is an action line without its _id and closing braces. It is reused while these three stay the same.
	opening []byte
	verb    split.Verb
	line    []byte
	index   []byte
}

func (w *actionWriter) appendLine(dst []byte, a *indexing.Action, eventID queue.ID) []byte {
	addID := a.Given.ID == nil && w.omit.sendsID(a)
	if !addID && w.keepsLine(a) {
		dst = append(dst, a.Text...)
		return append(dst, '\n')
	}
	dst = append(dst, w.open(a)...)
	if addID {
		dst = appendID(dst, a, eventID)
	}
	return append(dst, "}}\n"...)
}

func appendID(dst []byte, a *indexing.Action, eventID queue.ID) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	if a.IDSource != indexing.EventID {
		return appendQuoted(append(dst, `"_id":`...), a.ID)
	}
	dst = append(dst, `"_id":"`...)
	dst = eventID.Append(dst)
	return append(dst, '"')
}

// keepsLine reports whether the publisher's action line can be sent as it is. One with anything after the verb's
// object cannot: Elasticsearch refuses it.
func (w *actionWriter) keepsLine(a *indexing.Action) bool {
	plain := len(a.Text) == len(`{"":}`)+len(a.Verb)+len(a.Given.Meta)
	return plain && a.Verb == a.Given.Verb && (a.Index == nil || a.Given.Index != nil) && len(w.omit.keys) == 0
}

func (w *actionWriter) open(a *indexing.Action) []byte {
	if a.Verb == w.verb && bytes.Equal(a.Index, w.index) && bytes.Equal(a.Text, w.line) {
		return w.opening
	}
	w.verb, w.line, w.index = a.Verb, a.Text, append(w.index[:0], a.Index...)
	line := indexing.OpenAction(w.opening[:0], a.Verb)
	if a.Text != nil {
		for key, value := range a.Given.Fields() {
			overrulesVerb := a.Verb != a.Given.Verb && (string(key) == "op_type" || string(key) == "opType")
			// A null _id beside the new one would be a duplicate key.
			if string(value) != "null" && !w.omit.keys[string(key)] && !overrulesVerb {
				line = append(indexing.AppendKey(line, key), value...)
			}
		}
	}
	if a.Index != nil && a.Given.Index == nil {
		line = appendQuoted(indexing.AppendKey(line, "_index"), a.Index)
	}
	w.opening = line
	return line
}

func appendQuoted(dst, text []byte) []byte {
	if plainLength(text) == len(text) {
		dst = append(dst, '"')
		dst = append(dst, text...)
		return append(dst, '"')
	}
	dst, _ = jsontext.AppendQuote(dst, text) // Bytes that are not UTF-8 become U+FFFD.
	return dst
}

// documentSet holds the documents that the actions of one body name.
type documentSet struct {
	// places maps the hash of each _id to a hash of its index and routing. A collision of ids does no harm.
	places    map[uint64]uint64
	expected  int  // about how many there will be
	hasRepeat bool // A second action on an _id has joined.
}

var (
	documentMaps = sync.Pool{}
	hashSeeds    = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
)

// add reports whether an action with an _id may join the body. The server may fail one action and apply the next.
// So a second action on an _id joins only if it replaces the whole document, which makes the first obsolete.
func (s *documentSet) add(a *indexing.Action, placeIsKnown bool) bool {
	if s.places == nil {
		s.places, _ = documentMaps.Get().(map[uint64]uint64)
	}
	if s.places == nil {
		s.places = make(map[uint64]uint64, s.expected)
	}
	id := maphash.Bytes(hashSeeds[0], a.ID)
	place := maphash.Bytes(hashSeeds[0], a.Index) ^ maphash.Bytes(hashSeeds[1], a.Routing)
	if !placeIsKnown {
		place = unknownPlace
	}
	earlier, repeated := s.places[id]
	if !repeated {
		s.places[id] = place
		return true
	}
	replaces := (a.Verb == split.Index || a.Verb == split.Delete) && !a.Conditional
	joins := replaces && place == earlier && place != unknownPlace
	s.hasRepeat = s.hasRepeat || joins
	return joins
}

// unknownPlace is that of an action which may not reach the document that it names.
const unknownPlace = 0

func (s *documentSet) release() {
	if s.places != nil {
		clear(s.places)
		documentMaps.Put(s.places)
	}
}
