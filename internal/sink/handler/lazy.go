package handlersink

import (
	"container/list"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
)

// lazySender makes a subscription's Sender from its record when there is first something to send. So a start
// compiles no script, a handler that cannot be made holds up its own queue only, and a quiet subscription
// keeps no more than its record.
type lazySender struct {
	subscription
	revision string
	place    *list.Element // in recentSenders, whose lock guards it

	mu     sync.Mutex
	sender batcher.Sender
	// disposable says that nothing is lost if sender is closed and made again.
	disposable bool
	closed     bool
}

// Send implements batcher.Sender.
func (l *lazySender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	sender, disposable, err := l.get()
	if err != nil {
		return failedResult(err)
	}
	if disposable {
		if oldest := recentSenders.add(l); oldest != nil {
			oldest.dropSender()
		}
	}
	return sender.Send(ctx, items)
}

// failedResult is the result of a handler that cannot be made. The events are kept and tried again.
func failedResult(err error) batcher.Result {
	return batcher.Result{Outcome: batcher.Outcome{Reason: inOneLine(err).Error()}}
}

func (l *lazySender) get() (_ batcher.Sender, disposable bool, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sender != nil {
		return l.sender, l.disposable, nil
	}
	if l.closed {
		return nil, false, errors.New("the subscription has been replaced or deleted")
	}
	spec, err := l.spec()
	if err != nil {
		return nil, false, err
	}
	sender, err := spec.NewSender(l.revision)
	if err != nil {
		return nil, false, err
	}
	l.sender, l.disposable = sender, isDisposable(&spec)
	return l.sender, l.disposable, nil
}

// isDisposable reports whether a queue's Sender holds no script, no program's handler and no fetched credentials.
func isDisposable(spec *topology.QueueSpec) bool {
	return !spec.Republishes && spec.Settings.OAuth2 == nil && spec.Settings.AWSSigV4 == ""
}

// dropSender lets the requests in flight run to their end.
func (l *lazySender) dropSender() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = closeSender(l.sender) // It has nothing to flush.
	l.sender = nil
}

// Close implements io.Closer. A batch that was chosen just before can still use the Sender.
func (l *lazySender) Close() error {
	recentSenders.remove(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.disposable = true, false
	return closeSender(l.sender)
}

func closeSender(sender batcher.Sender) error {
	if closer, ok := sender.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
