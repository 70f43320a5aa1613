package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// attemptTimeout bounds one request to NATS, which never answers some that it cannot serve.
	attemptTimeout = 2 * time.Second
	// outageTimeout is how long work waits for NATS. In an outage that is older, work fails at once.
	outageTimeout = 5 * time.Second
	retryEvery    = 50 * time.Millisecond
)

var (
	errConflict = errors.New("another node wrote first")
	// errBusy is a write whose condition cannot be checked until an earlier write has landed.
	errBusy = errors.New("another write is in progress")
	errFull = fault.New(fault.Unavailable, "NATS has no room left; intake resumes by itself once queues drain, "+
		"dead letters are replayed or purged, or the log stream's max_bytes is raised")
	errReplaced  = fault.New(fault.Unavailable, "the cluster's streams were deleted from NATS; restart this node")
	errOutOfDate = fault.New(fault.Unavailable,
		"this node is out of touch with NATS, which may have no quorum; it resumes by itself")
	errClosed = fault.New(fault.Unavailable, "the queue is closing; try again")
)

// Error codes of JetStream for which nats.go has no name.
const (
	codeAccountFull      = 10002
	codeNoPeers          = 10005
	codeServerFull       = 10023
	codeTooManyStreams   = 10027
	codeStorageExceeded  = 10047
	codeInvalidConfig    = 10052
	codeSubjectsOverlap  = 10065
	codeNotClustered     = 10074
	codeStoreFailed      = 10077
	codeMaxBytesRequired = 10113
	codeNoTier           = 10120
	codeMaxBytesTooLarge = 10122
)

func errorCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// unavailable turns an error of NATS into advice.
func unavailable(err error) error {
	switch {
	case errors.As(err, new(*fault.Error)):
		return err
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return fault.New(fault.Unavailable, "no NATS server can be reached; everything resumes by itself once one can")
	}
	return fault.New(fault.Unavailable, "NATS JetStream has no quorum or does not answer (%v); "+
		"everything resumes by itself once most of its servers are up", err)
}

// health is whether a stream works, as its regular probes have found.
type health struct {
	mu     sync.Mutex
	err    error
	since  time.Time // of the first failure in a row
	worked time.Time
	full   time.Time // when a write last found no room
}

// record takes a probe's result. Probes overlap, so a failure that began before the last success is out of date.
func (h *health) record(began time.Time, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case errors.Is(h.err, errReplaced): // That is final.
	case err == nil:
		h.err, h.worked = nil, time.Now()
	case began.Before(h.worked): // A later probe has succeeded.
	case h.err == nil:
		h.err, h.since = err, began
	default:
		h.err = err
	}
}

// abandon fails all work for good: this node's numbers mean nothing in a new stream.
func (h *health) abandon() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err, h.since = errReplaced, time.Time{}
}

func (h *health) recordFull() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.full = time.Now()
}

// outage returns the failure that has lasted for at least d, if any.
func (h *health) outage(d time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.since) < d {
		return nil
	}
	return h.err
}

// problem returns why events cannot be stored now, or nil.
func (h *health) problem() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err == nil && time.Since(h.full) < attemptTimeout {
		return errFull
	}
	return h.err
}

// retry repeats a request, which must be safe to repeat, until NATS answers or outageTimeout has passed.
func (s *stream) retry(do func(context.Context) error) error {
	began := time.Now()
	for {
		if err := s.health.outage(outageTimeout); err != nil {
			return unavailable(err)
		}
		err := s.attempt(do)
		if err == nil || errors.Is(err, errConflict) || errors.Is(err, errBusy) || errors.As(err, new(*fault.Error)) {
			return err
		}
		if time.Since(began) > outageTimeout || !sleep(s.ctx, retryEvery) {
			return unavailable(err)
		}
	}
}

func (s *stream) attempt(do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.ctx, attemptTimeout)
	defer cancel()
	return do(ctx)
}
