package inbox

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	formsource "github.com/bulkhub/bulkhub/internal/source/form"
	jsonsource "github.com/bulkhub/bulkhub/internal/source/json"
	"github.com/bulkhub/bulkhub/schema"
)

// routingOf returns what the Write's topology says of a sender, so that a
// request is never routed by one configuration into the queues of another.
func routingOf(write *ingest.Write, sender string) schema.Sender {
	if inbox := write.Topology().Config.Inbox; inbox != nil {
		if s, listed := inbox.Senders[sender]; listed {
			return s
		}
	}
	return schema.Sender{Keep: true}
}

// addEvents gives a record, as events, to the queues that subscribe to its
// sender's topic. unfit says why it can never be an event; err is a failure
// that may pass. Either leaves the Write empty, and fit for use.
func (in *inbox) addEvents(write *ingest.Write, s *schema.Sender, r record) (unfit, err error) {
	if s.Publish == nil {
		return nil, nil
	}
	err = in.parseInto(write, s, r)
	if err != nil {
		write.Reset()
	}
	if fault.Is(err, fault.Invalid) || fault.Is(err, fault.TooLarge) || fault.Is(err, fault.Encoding) {
		return err, nil
	}
	return nil, err
}

func (in *inbox) parseInto(write *ingest.Write, s *schema.Sender, r record) error {
	body, err := in.decoded(r)
	if err != nil {
		return err
	}
	defer body.Release()
	query := r.tag(tagQuery)
	if s.Verify != nil { // No signature covers it.
		query = ""
	}
	events, err := eventJSON(r.header(), query, body.Bytes)
	if err != nil {
		return err
	}
	route, err := write.Topic(s.Publish.Topic)
	if err != nil {
		return err
	}
	if err := route.Inherit(r.header(), len(events)); err != nil {
		return err
	}
	write.IDs = ingest.DerivedIDs(r.ID.Append(nil)) // Its events have the same ids at each replay.
	_, err = jsonsource.Add(write, route, split.Values, events)
	return err
}

// decoded returns a copy of the body, since parsing may rewrite it, with gzip undone within the limits.
func (in *inbox) decoded(r record) (server.Body, error) {
	if r.header().Get("Content-Encoding") == "" {
		// It is not charged to the budget again, or the largest bodies would never fit.
		return server.Body{Bytes: bytes.Clone(r.Data)}, nil
	}
	return in.PublicBodies.Read(nil, &http.Request{Header: r.header(), Body: io.NopCloser(bytes.NewReader(r.Data)), ContentLength: int64(len(r.Data))})
}

// eventJSON returns the JSON that a request stands for. The query counts only
// if there is no body, since beside one it often holds a token.
func eventJSON(header http.Header, query string, body []byte) ([]byte, error) {
	switch {
	case len(body) == 0 && query == "":
		return nil, fault.New(fault.Invalid, "the request has no body")
	case len(body) == 0:
		return split.Form(query)
	case !formsource.Is(header, body):
		return body, nil
	}
	form := strings.TrimRight(string(body), "\r\n")
	// GitHub and Slack wrap JSON in a form of one field.
	if escaped, ok := strings.CutPrefix(form, "payload="); ok && !strings.Contains(escaped, "&") {
		if payload, err := url.QueryUnescape(escaped); err == nil && strings.HasPrefix(strings.TrimSpace(payload), "{") {
			return []byte(payload), nil
		}
	}
	return split.Form(form)
}
