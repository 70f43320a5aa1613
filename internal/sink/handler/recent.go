package handlersink

import (
	"container/list"
	"sync"

	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
)

// recentSenders are the subscriptions that keep their disposable Sender. A Sender is kept for
// its connections, so there is no use in keeping more of them than the daemon keeps connections.
var recentSenders = &senderList{limit: httpsink.MostKeptConnections}

// senderList holds the lazySenders that were used last, the latest first.
type senderList struct {
	limit int

	mu      sync.Mutex
	senders list.List
}

// add puts a sender first. It returns the one that falls off the end, or nil.
func (s *senderList) add(l *lazySender) (oldest *lazySender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.place != nil {
		s.senders.MoveToFront(l.place)
		return nil
	}
	l.place = s.senders.PushFront(l)
	if s.senders.Len() <= s.limit {
		return nil
	}
	oldest = s.senders.Remove(s.senders.Back()).(*lazySender)
	oldest.place = nil
	return oldest
}

func (s *senderList) remove(l *lazySender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.place != nil {
		s.senders.Remove(l.place)
		l.place = nil
	}
}
