package inbox

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// retryAfter is in seconds. A full inbox waits for a worker or an operator.
	retryAfter = "10"
	// maxChallenge is more than Slack's challenge ever takes, so that other bodies need no look.
	maxChallenge = 4 << 10
)

// senderName is what the configuration allows. A name reaches workers' scripts, so it is no path and no option.
var senderName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

func (in *inbox) sender(name string) (*sender, error) {
	switch s := in.senders[name]; {
	case s != nil:
		return s, nil
	case in.anyone == nil:
		return nil, fault.New(fault.NotFound, "there is no sender %.128q in inbox.senders", name)
	case !senderName.MatchString(name):
		return nil, fault.New(fault.NotFound, "a sender's name is up to 128 letters, digits, _, - and ., and starts with neither of the last two")
	}
	return in.anyone, nil
}

// receive answers 200 only once the request is durable everywhere that it is bound for.
func (in *inbox) receive(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("sender")
	s, err := in.sender(name)
	if err != nil {
		return err
	}
	body, err := in.readRaw(w, r)
	defer body.Release()
	if err == nil && s.verifier != nil {
		err = s.verifier.Verify(r.Header, body.Bytes, time.Now())
	}
	if err == nil {
		r.Header["Host"] = []string{r.Host}
		write := in.Writer.Begin(auth.Daemon)
		defer write.Close()
		stamped := []queue.Item{newRecord(name, r, body.Bytes).Item}
		write.IDs = ingest.RequestIDs(r, body.Bytes)
		write.Stamp(stamped)
		// A sender that hangs up must not cancel the tidying that others wait for.
		err = in.accept(context.WithoutCancel(r.Context()), write, s, record{stamped[0]})
	}
	if err != nil {
		in.refuse(w, s, name, err)
		return nil
	}
	s.stored.Inc()
	if s.Verify == nil || s.Verify.Scheme == "slack" {
		echoChallenge(w, body.Bytes)
	}
	return nil
}

// readRaw leaves a Content-Encoding as it is: signatures cover the bytes that were sent.
func (in *inbox) readRaw(w http.ResponseWriter, r *http.Request) (server.Body, error) {
	if encoding, ok := r.Header["Content-Encoding"]; ok {
		delete(r.Header, "Content-Encoding")
		defer func() { r.Header["Content-Encoding"] = encoding }()
	}
	return in.PublicBodies.Read(w, r)
}

func (in *inbox) accept(ctx context.Context, write *ingest.Write, s *sender, r record) error {
	routing := routingOf(write, r.sender())
	unfit, err := in.addEvents(write, &routing, r)
	if err != nil {
		return err
	}
	if err := in.addForward(write, &routing, r); err != nil {
		return err
	}
	if routing.Keep || unfit != nil || write.Queues() == 0 {
		err = in.store.add(ctx, r, write.Commit)
	} else {
		err = write.Commit()
	}
	if err == nil && unfit != nil {
		s.warnUnfit.Do(func() {
			in.Logger.Warn("a webhook cannot be an event, and stays in the inbox", "sender", r.sender(), "error", unfit)
		})
	}
	return err
}

func (in *inbox) refuse(w http.ResponseWriter, s *sender, name string, err error) {
	cause, kind := fault.From(err), &s.refused
	if cause.Code == fault.Unauthorized {
		kind = &s.unauthorized
	}
	kind.Inc()
	kind.warn.Do(func() { in.Logger.Warn("a webhook was refused", "sender", name, "error", err) })
	status := server.Status(w, err)
	if status >= http.StatusInternalServerError {
		status = http.StatusUnprocessableEntity
		w.Header().Set("Retry-After", retryAfter)
	}
	if cause.Code == fault.Unavailable || cause.Code == fault.Internal { // These name paths and hosts.
		cause.Message = "the request could not be stored; try again, and see hubd's log for the cause"
	}
	server.WriteJSON(w, status, cause)
}

// echoChallenge answers the request with which Slack tries out a URL.
func echoChallenge(w http.ResponseWriter, body []byte) {
	const kind = "url_verification"
	if len(body) > maxChallenge || !bytes.Contains(body, []byte(kind)) || gjson.GetBytes(body, "type").Str != kind {
		return
	}
	// The text is a stranger's, so no browser may take it for a page.
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, gjson.GetBytes(body, "challenge").Str) // Slack asks again.
}
