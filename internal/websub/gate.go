package websub

import (
	"container/list"
	"sync"
)

// places is how many requests may be in flight, to one host and in all.
type places struct{ host, all int }

// gate hands out places. Hosts take turns, so one with many requests delays no
// other, and a request that waits costs no goroutine.
type gate struct {
	places

	mu    sync.Mutex
	busy  int
	hosts map[string]*line
	ready list.List // of *line: those that have both a ticket and room
}

// line is the requests to one host.
type line struct {
	host    string
	busy    int
	tickets list.List // of *ticket
	turn    *list.Element
}

// ticket is a claim on a place, from ask until leave.
type ticket struct {
	gate    *gate
	line    *line
	admit   func()
	waiting *list.Element // nil once it has a place
	left    bool
}

func newGate(p places) *gate { return &gate{places: p, hosts: map[string]*line{}} }

// ask has admit run, in a goroutine of its own, once the ticket has a place.
func (g *gate) ask(host string, admit func()) *ticket {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.hosts[host]
	if l == nil {
		l = &line{host: host}
		g.hosts[host] = l
	}
	t := &ticket{gate: g, line: l, admit: admit}
	t.waiting = l.tickets.PushBack(t)
	g.advance(l)
	return t
}

// leave gives up the place, or the wait for one. It may be called again.
func (t *ticket) leave() {
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case t.left:
		return
	case t.waiting != nil:
		t.line.tickets.Remove(t.waiting)
	default:
		t.line.busy--
		g.busy--
	}
	t.left = true
	g.advance(t.line)
}

// advance admits whoever can be, after a change to one line.
func (g *gate) advance(changed *line) {
	g.review(changed)
	for g.busy < g.all && g.ready.Len() > 0 {
		l := g.ready.Remove(g.ready.Front()).(*line)
		t := l.tickets.Remove(l.tickets.Front()).(*ticket)
		l.turn, t.waiting = nil, nil
		l.busy++
		g.busy++
		g.review(l)
		go t.admit()
	}
}

func (g *gate) review(l *line) {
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
