package inbox

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/signature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// retryAfter is in seconds. A full inbox waits for a worker or an operator.
const retryAfter = "10"

// isSenderName takes what the configuration allows. A name reaches workers' scripts, so it is no path and no option.
func isSenderName(name string) bool {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"
	return name != "" && len(name) <= 128 && name[0] != '.' && name[0] != '-' && strings.TrimLeft(name, allowed) == ""
}

func (in *inbox) sender(name string) (*sender, error) {
	switch s := in.senders[name]; {
	case s != nil:
		return s, nil
	case in.anyone == nil:
		return nil, fault.New(fault.NotFound, "there is no sender %.128q in inbox.senders", name)
	case !isSenderName(name):
		return nil, fault.New(fault.NotFound,
			"a sender's name is up to 128 letters, digits, _, - and ., and starts with neither of the last two")
	}
	return in.anyone, nil
}

// receive answers 200 only once the request is durable everywhere that it is bound for.
func (in *inbox) receive(w http.ResponseWriter, r *http.Request) error {
	s, err := in.sender(r.PathValue("sender"))
	if err != nil {
		return err
	}
	if err := in.take(w, r, s); err != nil {
		s.refuse(w, err)
	}
	return nil
}

func (in *inbox) take(w http.ResponseWriter, r *http.Request, s *sender) error {
	body, err := in.readRaw(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	if isHandshake(s.Handshake, r, body.Bytes) {
		return answerHandshake(s.Handshake, w, r)
	}
	r.Header["Host"] = []string{r.Host}
	request := queue.Item{Data: body.Bytes, Meta: &queue.Meta{
		Sender: r.PathValue("sender"),
		Method: r.Method, Path: r.URL.EscapedPath(), Query: r.URL.RawQuery, Header: r.Header,
	}}
	if err := s.verify(&request); err != nil {
		return err
	}
	// A script may send its token with every request. No worker or receiver of a forward may learn it.
	if slices.ContainsFunc(r.Header["Authorization"], server.GateOf(w).HoldsToken) {
		delete(request.Meta.Header, "Authorization")
	}
	if err := in.accept(r, s, request); err != nil {
		return err
	}
	s.stored.Inc()
	if s.Verify == nil || s.Verify.Scheme == "slack" {
		answerSlackChallenge(w, body.Bytes)
	}
	return nil
}

// readRaw leaves a Content-Encoding as it is: signatures cover the bytes that were sent.
func (in *inbox) readRaw(w http.ResponseWriter, r *http.Request) (bodies.Body, error) {
	if encoding, ok := r.Header["Content-Encoding"]; ok {
		delete(r.Header, "Content-Encoding")
		defer func() { r.Header["Content-Encoding"] = encoding }()
	}
	return in.PublicBodies.Read(w, r)
}

// verify checks a request's signature if the sender has one, and takes out a header that is the secret itself.
func (s *sender) verify(request *queue.Item) error {
	if s.verifier == nil {
		return nil
	}
	if err := s.verifier.Verify(signedParts(request.Meta, request.Data), time.Now()); err != nil {
		return err
	}
	request.Meta.Verified = true
	delete(request.Meta.Header, s.verifier.SecretHeader())
	return nil
}

func signedParts(m *queue.Meta, body []byte) signature.Request {
	parts := signature.Request{Header: m.Header, Query: m.Query, Body: body}
	if _, below, found := strings.Cut(strings.TrimPrefix(m.Path, "/hooks/"), "/"); found {
		parts.Subpath = "/" + below
	}
	return parts
}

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

// accept stores a request's events, its forward and its record in one write.
func (in *inbox) accept(r *http.Request, s *sender, request queue.Item) (err error) {
	write := in.Writer.Begin(auth.Daemon)
	defer write.Close()
	routing := routingOf(write, request.Meta.Sender)
	write.IDs, err = in.idsOf(r, &routing, &request)
	if err != nil {
		return err
	}
	stamped := []queue.Item{request}
	write.Stamp(stamped)
	request = stamped[0]

	noEvent, err := in.tryEvents(write, &routing, &request)
	if err != nil {
		return err
	}
	if err := addForward(write, &routing, &request); err != nil {
		return err
	}
	if !routing.Keep && noEvent == nil && write.Queues() > 0 {
		return write.Commit()
	}
	err = in.store.Add(r.Context(), request, func(log queue.Log, blocks []*queue.Block) error {
		write.AddToLog(log, blocks)
		return write.Commit()
	})
	if err == nil && noEvent != nil {
		s.warnNoEvent.Do(func() {
			in.Logger.Warn("a webhook cannot be an event, and stays in the inbox",
				"sender", request.Meta.Sender, "error", noEvent)
		})
	}
	return err
}

// refuse answers 503 for every failure on our side, because senders retry that and give up on a 4xx.
func (s *sender) refuse(w http.ResponseWriter, err error) {
	cause := fault.From(err)
	if cause.Code == fault.Unauthorized || cause.Code == fault.Forbidden {
		s.unauthorized.Inc()
	} else {
		s.refused.Inc()
	}
	status := server.Status(w, err)
	if status >= http.StatusInternalServerError {
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", retryAfter)
	}
	if cause.Code == fault.Unavailable || cause.Code == fault.Internal { // These name paths and hosts.
		cause.Message = "the request could not be stored; try again, and see hubd's log for the cause"
	}
	server.WriteJSON(w, status, cause)
}
