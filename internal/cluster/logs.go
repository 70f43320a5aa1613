package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/queue"
)

// logs knows where every log of the cluster ends, whether or not this node has it open.
type logs struct {
	data     *stream
	state    *state
	leases   *leases
	inFlight *semaphore.Weighted
	trims    chan struct{} // bounds the trims that run in the background
	cached   atomic.Int64  // the bytes that logs have read ahead
	warn     rate.Sometimes

	mu      sync.Mutex // taken after the state's
	byLease map[string]map[string]*log
}

func newLogs(st *state, leases *leases) *logs {
	ls := &logs{
		data:     newStream(st.stream.connection, "log", logShare),
		state:    st,
		leases:   leases,
		inFlight: semaphore.NewWeighted(maxInFlight),
		trims:    make(chan struct{}, 4),
		warn:     rate.Sometimes{Interval: time.Minute},
		byLease:  map[string]map[string]*log{},
	}
	ls.data.config.RePublish.HeadersOnly = true
	ls.data.apply, ls.data.catchUp = ls.apply, ls.catchUp
	return ls
}

func (ls *logs) start() error {
	s := ls.data
	s.probeRegularly(func() {
		// Reads fail at once in a long outage, so delivery loops have backed off for longer than it lasts.
		longOutage := s.health.outage(outageTimeout) != nil
		if err := s.probe(s.lastSeq); err == nil && longOutage {
			ls.leases.restartJobs()
		}
	})
	_, err := s.nc.Subscribe(ls.turnSubject(), func(m *nats.Msg) {
		if l := ls.find(string(m.Data)); l != nil {
			l.turnWanted.Store(true)
		}
	})
	return err
}

// turnSubject is where a node that has lost a race to append asks for a turn.
func (ls *logs) turnSubject() string { return ls.data.Name + ".turn" }

func (ls *logs) find(name string) *log {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byLease[leaseOf(name)][name]
}

func (ls *logs) getLocked(name string) *log {
	lease := leaseOf(name)
	if ls.byLease[lease] == nil {
		ls.byLease[lease] = map[string]*log{}
	}
	if ls.byLease[lease][name] == nil {
		ls.byLease[lease][name] = &log{logs: ls, name: name, lease: lease, stored: blank}
	}
	return ls.byLease[lease][name]
}

// known returns a log of which NATS holds something.
func (ls *logs) known(name string) *log {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.getLocked(name)
	l.inNATS = true
	return l
}

// OpenLog implements queue.Backend. It asks NATS nothing.
func (ls *logs) OpenLog(o queue.LogOptions) (queue.Log, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if o.Name == "" {
		return nil, fmt.Errorf("%q cannot name a log", o.Name)
	}
	l := ls.getLocked(o.Name)
	l.opened++
	return &handle{log: l}, nil
}

func (ls *logs) closed(l *log) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.opened--
	if l.opened > 0 || l.inNATS {
		return
	}
	delete(ls.byLease[l.lease], l.name)
	if len(ls.byLease[l.lease]) == 0 {
		delete(ls.byLease, l.lease)
	}
}

// Logs implements queue.Backend.
func (ls *logs) Logs() (stored []queue.LogOptions, err error) {
	if err := ls.sync(); err != nil {
		return nil, err
	}
	for _, l := range ls.all() {
		if l.listed() {
			stored = append(stored, queue.LogOptions{Name: l.name})
		}
	}
	slices.SortFunc(stored, func(a, b queue.LogOptions) int { return strings.Compare(a.Name, b.Name) })
	return stored, nil
}

// sync learns of the latest cursors and then of the latest appends, so that no cursor is ahead of its log.
func (ls *logs) sync() error {
	if err := ls.state.stream.sync(); err != nil {
		return err
	}
	return ls.data.sync()
}

// refresh is for a holder, which has the cursor at hand and can work without the latest appends.
func (ls *logs) refresh() {
	if ls.data.health.outage(0) == nil {
		_ = ls.data.sync()
	}
}

func (ls *logs) all() (all []*log) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, group := range ls.byLease {
		all = slices.AppendSeq(all, maps.Values(group))
	}
	return all
}

// under returns the logs that a lease covers.
func (ls *logs) under(lease string) []*log {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.Collect(maps.Values(ls.byLease[lease]))
}

func (ls *logs) flush(lease string) {
	for _, l := range ls.under(lease) {
		l.flushIfUp()
	}
}

// resumeTrims frees what an earlier holder settled but did not trim. A drained
// log that is at its limit would otherwise never get the save that starts a trim.
func (ls *logs) resumeTrims(lease string, fence uint64) {
	for _, l := range ls.under(lease) {
		l.mu.Lock()
		if p := l.progressLocked(); p.cursor.Settled().Items > p.freed.Settled().Items {
			l.mine, l.fence = p, fence
			l.trimLaterLocked()
		}
		l.recoverLaterLocked()
		l.mu.Unlock()
	}
}

func (ls *logs) apply(m message) {
	b, err := labelOf(m)
	if err != nil {
		ls.data.Logger.Error("cannot read a log", "error", err)
		return
	}
	size := len(m.data)
	if size == 0 { // News has no data, but tells its size.
		size, _ = strconv.Atoi(m.header.Get(nats.MsgSize))
	}
	ls.data.usage.add(m.seq, size)
	l := ls.known(m.name)
	l.checkNews(b)
	l.advance(b, m.header.Get(jetstream.MsgIDHeader))
}

// catchUp reads the messages that it has missed, or if they are many, the last of each log.
func (ls *logs) catchUp(applied, target uint64) (uint64, error) {
	s := ls.data
	if applied == 0 || target-applied > 64 {
		if err := ls.readEnds(); err != nil {
			return applied, err
		}
		return target, nil
	}
	return s.readThrough(applied, target, ls.apply)
}

// readEnds applies the last message of each log.
func (ls *logs) readEnds() error {
	s := ls.data
	var info *jetstream.StreamInfo
	err := s.retry(func(ctx context.Context) (err error) {
		info, err = s.info(ctx, jetstream.WithSubjectFilter(s.prefix+"*"))
		return err
	})
	if err != nil {
		return err
	}
	readers, failed := errgroup.WithContext(s.ctx)
	readers.SetLimit(16)
	for subject := range info.State.Subjects {
		readers.Go(func() error {
			if failed.Err() != nil {
				return errClosed
			}
			m, err := s.askLeader(query{Last: subject})
			if err == nil && m.seq != 0 {
				ls.apply(m)
			}
			return err
		})
	}
	return readers.Wait()
}
