package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// A call to another node is a series of requests, each of which is answered
// within pollFor: the parts of the request, then polls, which bring the parts of
// the result. So a call can be of any size and length, and either side notices
// when the other has gone.
const (
	pollFor = time.Second
	// failoverWait is how long a call waits for its job to have a holder.
	failoverWait = 8 * time.Second

	headerStep = "Bulkhub-Step"
	headerCall = "Bulkhub-Call"
	headerJob  = "Bulkhub-Job"
	headerCode = "Bulkhub-Code"
)

// The steps of a request, and of a reply.
const (
	stepMore   = "more" // part of the request or of the result
	stepLast   = "last" // the last part
	stepPoll   = "poll"
	stepCancel = "cancel"
	stepNotify = "notify" // have a key's watchers see its change
	stepFailed = "failed"
	stepAbsent = "absent" // the job is not held here, and nothing was done
)

var errAbsent = errors.New("no node holds it")

// Call implements queue.Leases. A request is served at most once.
func (l *leases) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	s := l.state.stream
	began, synced := time.Now(), false
	for {
		changed := l.changed.next()
		result, err := l.callHolder(ctx, name, request)
		if !errors.Is(err, errAbsent) {
			return result, err
		}
		if err := s.health.outage(outageTimeout); err != nil {
			return nil, unavailable(err)
		}
		expected := l.hasCandidate(name)
		if !expected && !synced { // Another node may have only just begun to compete.
			if err := s.sync(); err != nil {
				return nil, err
			}
			synced = true
			continue
		}
		if !expected || time.Since(began) > failoverWait || s.ctx.Err() != nil {
			return nil, fault.New(fault.Unavailable, "no node is running %s at the moment; try again", name)
		}
		await(ctx, changed, retryEvery)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

// callHolder calls the node that has the lease now. It returns errAbsent if nothing was done.
func (l *leases) callHolder(ctx context.Context, name string, request []byte) ([]byte, error) {
	l.mu.Lock()
	node := string(l.held[name].value)
	live := l.members[node] != nil
	l.mu.Unlock()
	switch {
	case node == l.node:
		return l.serve(ctx, name, request)
	case live && l.state.stream.health.outage(outageTimeout) == nil:
		return l.callNode(ctx, node, name, request)
	}
	return nil, errAbsent
}

// hasCandidate reports whether any node competes for a job. If none does, no holder will come.
func (l *leases) hasCandidate(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for node, offered := range l.offered {
		if _, ok := offered[name]; ok && node != l.node {
			return true
		}
	}
	return l.jobs[name] != nil
}

func (l *leases) serve(ctx context.Context, name string, request []byte) ([]byte, error) {
	l.logs.refresh()
	l.mu.Lock()
	t, safe := l.tenureLocked(name)
	if !safe || t.holder == nil {
		l.mu.Unlock()
		return nil, errAbsent
	}
	holder := t.holder
	t.calls++
	t.serving.Add(1)
	l.mu.Unlock()
	defer t.serving.Done()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		t.calls--
		if t.moving {
			l.wakeUp()
		}
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	result, err := holder.Serve(ctx, request)
	if errors.Is(err, context.Canceled) && t.ctx.Err() != nil {
		err = fault.New(fault.Unavailable, "%s passed to another node half way; try again", name)
	}
	return result, err
}

func (l *leases) inboxOf(node string) string { return l.state.stream.Name + ".node." + node }

func (l *leases) callNode(ctx context.Context, node, name string, request []byte) (result []byte, err error) {
	s, id := l.state.stream, rand.Text()
	message := func(step string, data []byte) *nats.Msg {
		header := nats.Header{headerStep: {step}, headerCall: {id}, headerJob: {s.subject(name)}}
		return &nats.Msg{Subject: l.inboxOf(node), Data: data, Header: header}
	}
	begun := false // the holder has the whole request
	for {
		m := message(stepPoll, nil)
		if !begun {
			var step string
			step, m.Data, request = nextPart(request, s.maxData())
			m.Header.Set(headerStep, step)
		}
		attempt, cancel := context.WithTimeout(ctx, pollFor+attemptTimeout)
		reply, err := s.nc.RequestMsgWithContext(attempt, m)
		cancel()
		switch {
		case ctx.Err() != nil:
			_ = s.nc.PublishMsg(message(stepCancel, nil)) // Otherwise it ends when the polls do.
			return nil, ctx.Err()
		case !begun && (errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrReconnectBufExceeded)):
			return nil, errAbsent
		case err != nil:
			return nil, fault.New(fault.Unavailable, "node %s, which holds %s, does not answer, "+
				"so the outcome is unknown; another node takes over within seconds", node, name)
		}
		begun = m.Header.Get(headerStep) != stepMore
		result = append(result, reply.Data...)
		switch reply.Header.Get(headerStep) {
		case stepLast:
			return result, nil
		case stepAbsent:
			return nil, errAbsent
		case stepFailed:
			return nil, &fault.Error{Code: fault.Code(reply.Header.Get(headerCode)), Message: string(reply.Data)}
		}
	}
}

func nextPart(data []byte, limit int) (step string, part, rest []byte) {
	if len(data) > limit {
		return stepMore, data[:limit], data[limit:]
	}
	return stepLast, data, nil
}

// connected is false only if NATS knows of no such node.
func (l *leases) connected(node string) bool {
	_, err := l.state.stream.nc.Request(l.inboxOf(node), nil, pollFor)
	return !errors.Is(err, nats.ErrNoResponders)
}

// propagate returns once each other node's watchers have seen a key's change, or
// that node is evicted, by when it knows that it is not current.
func (l *leases) propagate(key string, seq uint64) error {
	l.mu.Lock()
	nodes := slices.Collect(maps.Keys(l.members))
	l.mu.Unlock()
	var asked errgroup.Group
	for _, node := range nodes {
		if node != l.node {
			asked.Go(func() error { return l.propagateTo(node, key, seq) })
		}
	}
	return asked.Wait()
}

func (l *leases) propagateTo(node, key string, seq uint64) error {
	s := l.state.stream
	header := nats.Header{headerStep: {stepNotify}, headerCall: {strconv.FormatUint(seq, 10)}}
	m := &nats.Msg{Subject: l.inboxOf(node), Data: []byte(key), Header: header}
	began := time.Now()
	for isMember(l.state.cached(named(kindNode, node))) {
		if reply, err := s.nc.RequestMsg(m, attemptTimeout); err == nil && reply.Header.Get(headerStep) == stepLast {
			break
		}
		if time.Since(began) > failoverWait || !sleep(s.ctx, retryEvery) {
			return fault.New(fault.Unavailable, "the change is stored, but node %s has not confirmed "+
				"that it follows it; check that node, and try again", node)
		}
	}
	return nil
}
