package handlersink

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// lazySender makes its Sender when there is first something to send. So a start
// compiles no script, and a handler that cannot be made holds up its own queue only.
type lazySender struct {
	build    func(revision string) (batcher.Sender, error)
	revision string

	mu     sync.Mutex
	sender batcher.Sender
	closed bool
}

// Send implements batcher.Sender.
func (l *lazySender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	sender, err := l.get()
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Reason: inOneLine(err).Error()}}
	}
	return sender.Send(ctx, items)
}

func (l *lazySender) get() (batcher.Sender, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sender != nil {
		return l.sender, nil
	}
	if l.closed {
		return nil, errors.New("the subscription has been replaced or deleted")
	}
	var err error
	l.sender, err = l.build(l.revision)
	return l.sender, err
}

// Close implements io.Closer.
func (l *lazySender) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if closer, ok := l.sender.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
