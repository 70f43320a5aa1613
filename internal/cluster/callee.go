package cluster

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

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
	_, err := b.connection.nc.Subscribe(b.inboxOf(b.node), func(m *nats.Msg) {
		go func() { _ = m.RespondMsg(c.answer(m)) }() // The caller notices a reply that is lost.
	})
	return err
}

func (c *callee) answer(m *nats.Msg) *nats.Msg {
	step, id := m.Header.Get(headerStep), m.Header.Get(headerCall)
	if step == stepNotify {
		seq, _ := strconv.ParseUint(id, 10, 64)
		return replyOf(stepLast, nil, c.notifyAt(string(m.Data), seq))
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
	k.expiry.Reset(outageTimeout)
	k.request = append(k.request, m.Data...)
	switch step {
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
	step, part, k.result = nextPart(k.result, c.connection.maxData())
	if step == stepLast || k.err != nil {
		k.end()
		k.expiry.Stop()
	}
	return replyOf(step, part, k.err)
}

// admit starts a call, which is cancelled if its caller stops polling.
func (c *callee) admit(id string) *call {
	ctx, cancel := context.WithCancel(c.connection.ctx)
	k := &call{ctx: ctx, done: make(chan struct{}), end: func() {
		cancel()
		c.calls.Delete(id)
	}}
	k.expiry = time.AfterFunc(outageTimeout, k.end)
	c.calls.Store(id, k)
	return k
}

func replyOf(step string, data []byte, err error) *nats.Msg {
	switch {
	case errors.Is(err, errAbsent):
		return &nats.Msg{Header: nats.Header{headerStep: {stepAbsent}}}
	case err != nil:
		f := fault.From(err)
		header := nats.Header{headerStep: {stepFailed}, headerCode: {string(f.Code)}}
		return &nats.Msg{Data: []byte(f.Message), Header: header}
	}
	return &nats.Msg{Data: data, Header: nats.Header{headerStep: {step}}}
}
