package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

// load is the usual kind of scenario: publish over HTTP, and wait until the sink has it all.
// Its run method is a scenario's run.
type load struct {
	conns      int           // publishers, each of which waits for its answer
	requests   int           // in all, before scaling
	perRequest int           // events in a request
	eventSize  int           // mean bytes
	sinks      int           // subscribers that each get every event; default 1
	generate   generator     // default appendEvent
	headers    []string      // further request headers, as "Name: value"
	gzip       bool          // compress the requests
	pace       time.Duration // between requests; default none
	delay      time.Duration // the sink's, before each answer
	outage     bool          // the sink is down while publishing, and the program restarts before the drain
	kills      int           // SIGKILLs while publishing

	// The rest is for hubd alone.
	queue  string              // the keys of q0, in place of the standard ones
	config func(*trial) string // or the whole of the YAML but listen and data_dir; the sink is up
	path   string              // default /queues/q0
	setUp  func(*trial) error  // runs once hubd is up, before the clock starts
}

// sized applies the trial's scale and the defaults.
func (l load) sized(t *trial) load {
	l.requests, l.sinks = max(l.conns, t.scaled(l.requests)), cmp.Or(l.sinks, 1)
	if l.generate == nil {
		l.generate = appendEvent
	}
	return l
}

func (l load) events() int { return l.requests * l.perRequest }

// bodies generates about 2 MiB of distinct request bodies, for a sized load.
func (l load) bodies(rnd *rand.Rand) []template {
	bodies := make([]template, min(256, max(4, (2<<20)/(l.perRequest*l.eventSize))))
	for i := range bodies {
		var body []byte
		for range l.perRequest {
			body = l.generate(body, rnd, l.eventSize/2+rnd.IntN(l.eventSize))
		}
		bodies[i] = newTemplate(body)
	}
	return bodies
}

// begin starts the sink and the program, and returns a publisher that is ready to run.
func (l load) begin(t *trial) (*publisher, error) {
	l = l.sized(t)
	if err := t.startSink(l.sinks, l.events()); err != nil {
		return nil, err
	}
	t.sink.down.Store(l.outage)
	t.sink.delay.Store(int64(l.delay))

	var err error
	switch {
	case t.target.name == direct && (l.outage || l.kills > 0 || l.sinks > 1 || t.wrapper != nil):
		err = fmt.Errorf("%w: it needs a daemon", errSkip)
	case t.target.name == direct:
		l.path = t.sink.url(0).Path
		return newPublisher(l, t.sink.addr, t.seed), nil
	case l.config != nil:
		err = t.startHubd(l.config(t))
	case l.queue != "":
		err = t.startHubd(queues(l.queue, t.sink.url(0)))
	default:
		t.daemon, err = t.launch(t.target, l.sinks)
	}
	if err == nil && l.setUp != nil {
		err = l.setUp(t)
	}
	if err != nil {
		return nil, err
	}
	l.path = cmp.Or(l.path, t.daemon.path)
	return newPublisher(l, t.daemon.addr, t.seed), nil
}

func (l load) run(t *trial) error {
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	return p.measure(t)
}

// measure publishes, waits for delivery, and fills in the trial's row.
func (p *publisher) measure(t *trial) error {
	published := make(chan error, 1)
	go func() { published <- p.run() }()
	for k := 1; k <= p.kills; k++ {
		for p.acked.Load() < int64(p.requests*k/(p.kills+1)) && len(published) == 0 {
			time.Sleep(time.Millisecond)
		}
		t.daemon.stop(os.Kill)
		if err := t.daemon.start(); err != nil {
			return errors.Join(err, <-published)
		}
	}
	if err := <-published; err != nil {
		return err
	}
	began := p.began
	if p.outage {
		filling := time.Since(began)
		t.daemon.stop(os.Interrupt)
		t.figure("fill", filling.Seconds(), "s")
		t.figure("disk", float64(t.daemon.diskUse())/float64(p.events()), "B/event")
		t.sink.down.Store(false)
		restarted := time.Now()
		if err := t.timed("restart", t.daemon.start); err != nil {
			return err
		}
		began = restarted.Add(-filling) // the time that it took to stop does not count
	}
	t.finish(began)
	t.result.AckP99 = millis(quantile(p.took, 0.99))
	return nil
}
