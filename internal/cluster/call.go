package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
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
	stepSettle = "settle" // see to a key's watchers
	stepFailed = "failed"
	stepAbsent = "absent" // the job is not held here, and nothing was done
)

var errAbsent = errors.New("no node holds it")

// Call implements queue.Leases. A request is served at most once.
func (l *leases) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	s := l.state.stream
	for began, synced := time.Now(), false; ; {
		changed := l.changed.next()
		l.mu.Lock()
		node := string(l.held[name].value)
		live, sought := l.members[node] != nil, l.soughtLocked(name)
		l.mu.Unlock()
		result, err := []byte(nil), errAbsent
		if node == l.node {
			result, err = l.serve(ctx, name, request)
		} else if live && s.health.outage(patience) == nil {
			result, err = l.callNode(ctx, node, name, request)
		}
		if !errors.Is(err, errAbsent) {
			return result, err
		}
		if err := s.health.outage(patience); err != nil {
			return nil, unavailable(err)
		}
		if !sought && !synced { // Another node may have only just begun to.
			if err := s.sync(); err != nil {
				return nil, err
			}
			synced = true
			continue
		}
		if !sought || time.Since(began) > failoverWait || s.ctx.Err() != nil {
			return nil, fault.New(fault.Unavailable, "no node is running %s at the moment; try again", name)
		}
		if await(ctx, changed, retryEvery); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

// soughtLocked reports whether any node competes for a job. If none does, no holder will come.
func (l *leases) soughtLocked(name string) bool {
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
		if t.calls--; t.passing {
			l.nudge()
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
		return &nats.Msg{Subject: l.inboxOf(node), Data: data, Header: nats.Header{headerStep: {step}, headerCall: {id}, headerJob: {s.subject(name)}}}
	}
	for begun := false; ; {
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
			return nil, fault.New(fault.Unavailable, "node %s, which holds %s, does not answer, so the outcome is unknown; another node takes over within seconds", node, name)
		}
		begun = m.Header.Get(headerStep) != stepMore
		switch result = append(result, reply.Data...); reply.Header.Get(headerStep) {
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

// spread returns once each other node's watchers have seen a key's change, or
// that node is evicted, by when it knows that it is not current.
func (l *leases) spread(key string, seq uint64) error {
	l.mu.Lock()
	nodes := slices.Collect(maps.Keys(l.members))
	l.mu.Unlock()
	var asked errgroup.Group
	for _, node := range nodes {
		if node != l.node {
			asked.Go(func() error { return l.spreadTo(node, key, seq) })
		}
	}
	return asked.Wait()
}

func (l *leases) spreadTo(node, key string, seq uint64) error {
	s := l.state.stream
	m := &nats.Msg{Subject: l.inboxOf(node), Data: []byte(key), Header: nats.Header{headerStep: {stepSettle}, headerCall: {strconv.FormatUint(seq, 10)}}}
	for began := time.Now(); l.state.cached(named(kindNode, node)).value != nil; {
		if reply, err := s.nc.RequestMsg(m, attemptTimeout); err == nil && reply.Header.Get(headerStep) == stepLast {
			break
		}
		if time.Since(began) > failoverWait || !sleep(s.ctx, retryEvery) {
			return fault.New(fault.Unavailable, "the change is stored, but node %s has not confirmed that it follows it; check that node, and try again", node)
		}
	}
	return nil
}

// callee answers the other nodes.
type callee struct {
	*Backend
	calls sync.Map // of *call, by id
}

// call is one that another node has made. Its steps come one at a time.
type call struct {
	ctx    context.Context
	end    func()
	expiry *time.Timer

	mu      sync.Mutex
	request []byte
	done    chan struct{}
	result  []byte
	err     error
}

func (b *Backend) serveCalls() error {
	c := &callee{Backend: b}
	_, err := b.link.nc.Subscribe(b.inboxOf(b.node), func(m *nats.Msg) {
		go func() { _ = m.RespondMsg(c.answer(m)) }() // The caller notices a reply that is lost.
	})
	return err
}

func (c *callee) answer(m *nats.Msg) *nats.Msg {
	step, id := m.Header.Get(headerStep), m.Header.Get(headerCall)
	if step == stepSettle {
		seq, _ := strconv.ParseUint(id, 10, 64)
		return replyOf(stepLast, nil, c.settleAt(string(m.Data), seq))
	}
	found, known := c.calls.Load(id)
	if !known && (step == stepMore || step == stepLast) {
		found = c.admit(id)
	} else if !known {
		return replyOf("", nil, fault.New(fault.Unavailable, "node %s gave the command up half way; try again", c.node))
	}
	k := found.(*call)
	if step == stepCancel {
		k.end()
		return replyOf(stepLast, nil, nil)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expiry.Reset(patience)
	switch k.request = append(k.request, m.Data...); step {
	case stepMore:
		return replyOf(stepMore, nil, nil)
	case stepLast:
		go func(request []byte) {
			defer close(k.done)
			k.result, k.err = c.serve(k.ctx, c.store.state.stream.nameOf(m.Header.Get(headerJob)), request)
		}(k.request)
	}
	if !await(k.ctx, k.done, pollFor) {
		return replyOf(stepMore, nil, nil)
	}
	var part []byte
	if step, part, k.result = nextPart(k.result, c.link.maxData()); step == stepLast || k.err != nil {
		k.end()
		k.expiry.Stop()
	}
	return replyOf(step, part, k.err)
}

func (c *callee) admit(id string) *call {
	ctx, cancel := context.WithCancel(c.link.ctx)
	k := &call{ctx: ctx, done: make(chan struct{}), end: func() {
		cancel()
		c.calls.Delete(id)
	}}
	k.expiry = time.AfterFunc(patience, k.end)
	c.calls.Store(id, k)
	return k
}

func replyOf(step string, data []byte, err error) *nats.Msg {
	switch {
	case errors.Is(err, errAbsent):
		return &nats.Msg{Header: nats.Header{headerStep: {stepAbsent}}}
	case err != nil:
		f := fault.From(err)
		return &nats.Msg{Data: []byte(f.Message), Header: nats.Header{headerStep: {stepFailed}, headerCode: {string(f.Code)}}}
	}
	return &nats.Msg{Data: data, Header: nats.Header{headerStep: {step}}}
}
