package websub

import (
	"container/list"
	"sync"
)

// slots is how many requests may be in flight, to one host and in all.
type slots struct{ host, all int }

// limiter gives out slots. Hosts take turns, so one with many requests delays no
// other, and a request that waits costs no goroutine.
type limiter struct {
	slots

	mu    sync.Mutex
	busy  int
	hosts map[string]*hostQueue
	ready list.List // of *hostQueue: those that have both a ticket and room
}

// hostQueue is the requests to one host.
type hostQueue struct {
	host    string
	busy    int
	tickets list.List // of *ticket
	turn    *list.Element
}

// ticket is a claim on a slot, from acquire until release.
type ticket struct {
	limiter   *limiter
	hostQueue *hostQueue
	admit     func()
	waiting   *list.Element // nil once it has a slot
	left      bool
}

func newLimiter(p slots) *limiter { return &limiter{slots: p, hosts: map[string]*hostQueue{}} }

// acquire has admit run, in a goroutine of its own, once the ticket has a slot.
func (g *limiter) acquire(host string, admit func()) *ticket {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.hosts[host]
	if l == nil {
		l = &hostQueue{host: host}
		g.hosts[host] = l
	}
	t := &ticket{limiter: g, hostQueue: l, admit: admit}
	t.waiting = l.tickets.PushBack(t)
	g.advance(l)
	return t
}

// release gives up the slot, or the wait for one. It may be called again.
func (t *ticket) release() {
	g := t.limiter
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case t.left:
		return
	case t.waiting != nil:
		t.hostQueue.tickets.Remove(t.waiting)
	default:
		t.hostQueue.busy--
		g.busy--
	}
	t.left = true
	g.advance(t.hostQueue)
}

// advance admits whoever can be, after a change to one hostQueue.
func (g *limiter) advance(changed *hostQueue) {
	g.review(changed)
	for g.busy < g.all && g.ready.Len() > 0 {
		l := g.ready.Remove(g.ready.Front()).(*hostQueue)
		t := l.tickets.Remove(l.tickets.Front()).(*ticket)
		l.turn, t.waiting = nil, nil
		l.busy++
		g.busy++
		g.review(l)
		go t.admit()
	}
}

func (g *limiter) review(l *hostQueue) {
	switch ready := l.tickets.Len() > 0 && l.busy < g.host; {
	case ready && l.turn == nil:
		l.turn = g.ready.PushBack(l)
	case !ready && l.turn != nil:
		g.ready.Remove(l.turn)
		l.turn = nil
	}
	if l.busy == 0 && l.tickets.Len() == 0 {
		delete(g.hosts, l.host)
	}
}
