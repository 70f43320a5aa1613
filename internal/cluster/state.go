package cluster

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A name in the state stream is one of these kinds, a colon and a key.
const (
	kindKey    = "key"
	kindCursor = "cursor"
	kindLease  = "lease"
	kindNode   = "node"
	kindOffers = "offers"
	kindPart   = "part"
)

const (
	headerDeleted = "Bulkhub-Deleted"
	// headerParts lists the keys of the parts that come before a large value's own data.
	headerParts = "Bulkhub-Parts"
	// A deletion stays in the stream this long. A node that was away for half of it reads everything anew.
	deletionTTL = time.Hour
)

func named(kind, key string) string { return kind + ":" + key }

// entry is the last message of a name. Its value is nil if that is a deletion, or there is none.
type entry struct {
	seq   uint64
	at    int64 // in Unix nanoseconds
	value []byte
	parts []string
}

// state is the stream that keeps one value for each name, and this node's copy of it.
type state struct {
	stream *stream
	// hooks are told of the changes to their kind, in order. They must be quick.
	hooks map[string]func(key string, e entry)
	// currentAsOf is the time up to which this node's copy has every change. The stream's applyMu guards it.
	currentAsOf time.Time

	mu      sync.Mutex // held while a hook is called
	entries map[string]entry
}

func newState(conn *connection) *state {
	st := &state{stream: newStream(conn, "state", stateShare), entries: map[string]entry{}}
	st.stream.config.MaxMsgsPerSubject, st.stream.config.AllowMsgTTL = 1, true
	st.stream.apply, st.stream.catchUp = st.apply, st.catchUp
	return st
}

func (st *state) apply(m message) {
	st.mu.Lock()
	defer st.mu.Unlock()
	// A node that was frozen finds old news in its socket, so the time of storing counts, not that of arrival.
	st.currentAsOf = time.Now().Round(0) // The wall clock goes on while a machine sleeps.
	if m.at.Before(st.currentAsOf) {
		st.currentAsOf = m.at
	}
	e := entry{seq: m.seq, at: m.at.UnixNano(), parts: strings.Fields(m.header.Get(headerParts))}
	if m.header.Get(headerDeleted) == "" {
		e.value = []byte{}
		for _, key := range e.parts {
			part, ok := st.entries[named(kindPart, key)]
			if !ok { // The value has been replaced, by a message that is still to come.
				return
			}
			e.value = append(e.value, part.value...)
		}
		e.value = append(e.value, m.data...)
	}
	if m.seq > st.entries[m.name].seq {
		st.setLocked(m.name, e)
	}
}

func (st *state) setLocked(name string, e entry) {
	if e.value == nil {
		delete(st.entries, name)
	} else {
		st.entries[name] = e
	}
	if kind, key, _ := strings.Cut(name, ":"); st.hooks[kind] != nil {
		st.hooks[kind](key, e)
	}
}

func (st *state) catchUp(applied, target uint64) (uint64, error) {
	since := st.currentAsOf
	if applied == 0 || time.Since(since) < deletionTTL/2 {
		return st.stream.readThrough(applied, target, st.apply)
	}
	present := map[string]bool{}
	reached, err := st.stream.readThrough(0, target, func(m message) {
		present[m.name] = true
		st.apply(m)
	})
	if err != nil {
		st.currentAsOf = since
		return applied, err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	for name := range st.entries {
		if !present[name] {
			st.setLocked(name, entry{})
		}
	}
	return reached, nil
}

func (st *state) cached(name string) entry {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.entries[name]
}

// withPrefix returns this node's copy of the entries whose names have a prefix, by the rest of the name.
func (st *state) withPrefix(prefix string) map[string]entry {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.withPrefixLocked(prefix)
}

func (st *state) withPrefixLocked(prefix string) map[string]entry {
	found := map[string]entry{}
	for name, e := range st.entries {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			found[rest] = e
		}
	}
	return found
}

// get returns an entry that is no older than the call. Its value must not be changed.
func (st *state) get(name string) (entry, error) {
	for {
		m, err := st.stream.askLeader(query{Last: st.stream.subject(name)})
		if err == nil {
			err = st.stream.reach(m.seq)
		}
		switch {
		case err != nil || m.seq == 0 || m.header.Get(headerDeleted) != "":
			return entry{seq: m.seq}, err
		case m.header.Get(headerParts) == "":
			return entry{seq: m.seq, value: append([]byte{}, m.data...)}, nil
		}
		if e := st.cached(name); e.seq >= m.seq {
			return e, nil
		}
		if !sleep(st.stream.ctx, 10*time.Millisecond) { // It was replaced meanwhile.
			return entry{}, errClosed
		}
	}
}

// update replaces a value with what change makes of it, and returns the number of the message that holds the result.
func (st *state) update(name string, change func(old entry) ([]byte, error)) (uint64, error) {
	for tries := 1; ; tries++ {
		old, err := st.get(name)
		if err != nil {
			return 0, err
		}
		value, err := change(old)
		if err != nil || (value == nil) == (old.value == nil) && bytes.Equal(value, old.value) {
			return old.seq, err
		}
		seq, err := st.put(write{name: name, data: value, guard: name, guardSeq: old.seq})
		if !errors.Is(err, errConflict) {
			return seq, err
		}
		sleep(st.stream.ctx, mathrand.N(time.Duration(min(tries, 20))*time.Millisecond))
	}
}

// put stores a write, or with nil data a deletion, and returns once this node's copy has it.
func (st *state) put(w write) (uint64, error) {
	w.id, w.header = rand.Text(), nats.Header{}
	if w.data == nil {
		w.header.Set(headerDeleted, "1")
		w.header.Set(jetstream.MsgTTLHeader, deletionTTL.String())
	}
	parts, err := st.putParts(&w)
	if err != nil {
		st.dropParts(parts)
		return 0, err
	}
	replaced := st.cached(w.name).parts
	seq, err := st.publishWhenIdle(w)
	if errors.Is(err, errConflict) {
		st.dropParts(parts)
	}
	if err != nil {
		return 0, err
	}
	err = st.stream.reach(seq)
	st.dropParts(replaced)
	return seq, err
}

// putParts stores the start of a value that is too large for one message, and leaves the rest in w.
func (st *state) putParts(w *write) (keys []string, _ error) {
	limit := st.stream.maxData()
	for len(w.data) > limit {
		key := fmt.Sprint(w.id[:12], len(keys))
		keys = append(keys, key)
		if _, err := st.put(write{name: named(kindPart, key), data: w.data[:limit]}); err != nil {
			return keys, err
		}
		w.data = w.data[limit:]
		w.header.Set(headerParts, strings.Join(keys, " "))
	}
	return keys, nil
}

// publishWhenIdle repeats a write for as long as an earlier one keeps NATS from checking its condition.
func (st *state) publishWhenIdle(w write) (uint64, error) {
	began := time.Now()
	for {
		seq, err := st.stream.publish(w)
		if !errors.Is(err, errBusy) {
			return seq, err
		}
		pause := time.Millisecond + mathrand.N(2*time.Millisecond)
		if time.Since(began) > outageTimeout || !sleep(st.stream.ctx, pause) {
			return 0, unavailable(err)
		}
	}
}

func (st *state) dropParts(keys []string) {
	for _, key := range keys {
		_, _ = st.put(write{name: named(kindPart, key)}) // One that stays costs only its room.
	}
}
