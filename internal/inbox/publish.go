package inbox

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/signature"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/source/form"
	jsonsource "github.com/bulkhub/bulkhub/internal/source/json"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// eventsPerStep bounds the events that are parsed at a time.
const eventsPerStep = 1024

// cannotBeEvent reports whether an error lies in the request itself, so that trying again would not help.
func cannotBeEvent(err error) bool {
	return fault.Is(err, fault.Invalid) || fault.Is(err, fault.TooLarge) || fault.Is(err, fault.Encoding)
}

// tryEvents is addEvents for an empty Write, which is empty again after a failure.
// noEvent says why the request can never be an event, and err is a failure that may pass.
func (in *inbox) tryEvents(write *ingest.Write, s *schema.Sender, request *queue.Item) (noEvent, err error) {
	if s.Publish == nil {
		return nil, nil
	}
	err = in.addEvents(write, s, request)
	if err != nil {
		write.Reset()
	}
	if cannotBeEvent(err) {
		return err, nil
	}
	return nil, err
}

// addEvents gives a request, as events, to the queues that subscribe to its sender's topic.
func (in *inbox) addEvents(write *ingest.Write, s *schema.Sender, request *queue.Item) error {
	decoded, err := in.eventsOf(s, request)
	if err != nil {
		return err
	}
	defer decoded.release()
	events := decoded.json
	if decoded.shared {
		// Parsing may rewrite the text. The copy is not charged to the budget, or the largest bodies would never fit.
		events = bytes.Clone(events)
	}
	header, kinds := request.Meta.Header, labelsOf(s).event
	routeFor := func(kind string) (*ingest.Route, error) {
		route, err := write.Topic(withEventTag(s.Publish.Topic, kind))
		if err != nil {
			return nil, err
		}
		return route, route.Inherit(header, len(events))
	}
	write.IDs = ingest.DerivedIDs(request.ID.Append(nil)) // Its events have the same ids at each replay.
	if kinds.needEvent() {
		return addByKind(write, events, func(event []byte) string { return kinds.value(header, event) }, routeFor)
	}
	route, err := routeFor(kinds.value(header, nil))
	if err != nil {
		return err
	}
	_, err = jsonsource.Add(write, route, split.Values, events)
	return err
}

// addByKind routes each event by its own kind, since the lines of one body may differ in that.
func addByKind(
	write *ingest.Write, events []byte, kindOf func([]byte) string, routeFor func(string) (*ingest.Route, error),
) error {
	scanner := split.NewScanner(split.Values, events)
	for {
		items, err := scanner.Next(nil, eventsPerStep)
		if err != nil || len(items) == 0 {
			return err
		}
		for len(items) > 0 {
			kind, alike := kindOf(items[0].Data), 1
			for alike < len(items) && kindOf(items[alike].Data) == kind {
				alike++
			}
			route, err := routeFor(kind)
			if err != nil {
				return err
			}
			if err := write.Add(route, items[:alike]); err != nil {
				return err
			}
			items = items[alike:]
		}
	}
}

// withEventTag adds the tag event:KIND, unless there is no kind or no tag can hold it.
func withEventTag(topic schema.Topic, kind string) schema.Topic {
	tag := "event:" + kind
	if kind == "" || slices.Contains(topic.Tags, tag) {
		return topic
	}
	tagged := schema.Topic{Type: topic.Type, Tags: append(slices.Clip(topic.Tags), tag)}
	if topology.CheckTopic(tagged) != nil {
		return topic
	}
	return tagged
}

// decodedEvents is the JSON that a request stands for. It is valid until release.
type decodedEvents struct {
	json []byte
	// shared says that json is the request's own body, which must not be changed.
	shared  bool
	release func()
}

// eventsOf undoes a request's Content-Encoding and turns a form into JSON. The query
// counts only if there is no body, since beside one it often holds a token.
// The result can be released after an error too.
func (in *inbox) eventsOf(s *schema.Sender, request *queue.Item) (decodedEvents, error) {
	header := http.Header(request.Meta.Header)
	decoded := decodedEvents{json: request.Data, shared: true, release: func() {}}
	if header.Get("Content-Encoding") != "" {
		body, err := in.PublicBodies.Decode(request.Data, header)
		if err != nil {
			return decodedEvents{release: decoded.release}, err
		}
		unchanged := len(body.Bytes) > 0 && &body.Bytes[0] == &request.Data[0] // as with the encoding identity
		decoded = decodedEvents{json: body.Bytes, shared: unchanged, release: body.Release}
	}
	if len(decoded.json) > 0 && !form.Is(header, decoded.json) {
		return decoded, nil
	}
	defer decoded.release()
	event, err := formEvent(s, request.Meta, decoded.json)
	return decodedEvents{json: event, release: func() {}}, err
}

// formEvent returns the event for a form, or with no body for a query.
func formEvent(s *schema.Sender, m *queue.Meta, body []byte) ([]byte, error) {
	if len(body) == 0 {
		if m.Query == "" || s.Verify != nil && !signature.VouchesForQuery(s.Verify.Scheme) {
			return nil, fault.New(fault.Invalid, "the request has no body")
		}
		return form.Query(m.Query)
	}
	// GitHub and Slack wrap JSON in a form of one field.
	escaped, wrapped := bytes.CutPrefix(bytes.TrimRight(body, "\r\n"), []byte("payload="))
	if wrapped && !bytes.Contains(escaped, []byte("&")) {
		text, err := url.QueryUnescape(string(escaped))
		if payload := []byte(text); err == nil && bytes.HasPrefix(bytes.TrimSpace(payload), []byte("{")) {
			return payload, nil
		}
	}
	return form.Body(m.Header, body)
}
