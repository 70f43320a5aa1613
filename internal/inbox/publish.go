package inbox

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
)

// addEvents gives a record, as events, to the queues that subscribe to its
// sender's topic. unfit says why it can never be an event; err is a failure
// that may pass. Either leaves the Publication empty, and fit for use.
func (in *inbox) addEvents(p *engine.Publication, s *sender, r record) (n int, unfit, err error) {
	if s.Publish == nil {
		return 0, nil, nil
	}
	n, err = in.parseInto(p, s, r)
	if fault.Is(err, fault.Invalid) || fault.Is(err, fault.TooLarge) || fault.Is(err, fault.Encoding) {
		return 0, err, nil
	}
	return n, nil, err
}

func (in *inbox) parseInto(p *engine.Publication, s *sender, r record) (int, error) {
	body, err := in.decoded(r)
	if err != nil {
		return 0, err
	}
	defer body.Release()
	events := intake.Events{IDs: intake.IDsFrom(r.ID)}
	query := r.tag(tagQuery)
	if s.Verify != nil { // No signature covers it.
		query = ""
	}
	if events.Body, err = eventJSON(r.header(), query, body.Bytes); err != nil {
		return 0, err
	}
	if events.Meta, err = in.Router.MetaFor(s.Publish.Topic, r.header(), len(events.Body)); err != nil {
		return 0, err
	}
	if err := queue.Current(in.Backend); err != nil { // A node that was cut off may lack a new subscription.
		return 0, err
	}
	return events.AddTo(p, in.Router.Match(s.Publish.Topic)...)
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
	case !intake.IsForm(header, body):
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
