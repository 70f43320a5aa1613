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
	hooks     map[string]func(key string, e entry)
	appliedAt time.Time // guarded by the stream's applyMu

	mu      sync.Mutex // held while a hook is called
	entries map[string]entry
}

func newState(k *link) *state {
	st := &state{stream: newStream(k, "state"), entries: map[string]entry{}}
	st.stream.config.MaxMsgsPerSubject, st.stream.config.AllowMsgTTL = 1, true
	st.stream.apply, st.stream.catchUp = st.apply, st.catchUp
	return st
}

func (st *state) apply(m message) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.appliedAt = time.Now().Round(0) // The wall clock goes on while a machine sleeps.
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

func (st *state) catchUp(heard, target uint64) (uint64, error) {
	since := st.appliedAt
	if heard == 0 || time.Since(since) < deletionTTL/2 {
		return st.stream.readOn(heard, target, st.apply)
	}
	present := map[string]bool{}
	reached, err := st.stream.readOn(0, target, func(m message) {
		present[m.name] = true
		st.apply(m)
	})
	if err != nil {
		st.appliedAt = since
		return heard, err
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
func (st *state) put(w write) (seq uint64, err error) {
	w.id, w.header = rand.Text(), nats.Header{}
	if w.data == nil {
		w.header.Set(headerDeleted, "1")
		w.header.Set(jetstream.MsgTTLHeader, deletionTTL.String())
	}
	var parts []string
	for limit := st.stream.maxData(); len(w.data) > limit && err == nil; w.data = w.data[limit:] {
		parts = append(parts, fmt.Sprint(w.id[:12], len(parts)))
		w.header.Set(headerParts, strings.Join(parts, " "))
		_, err = st.put(write{name: named(kindPart, parts[len(parts)-1]), data: w.data[:limit]})
	}
	if err != nil {
		st.dropParts(parts)
		return 0, err
	}
	replaced := st.cached(w.name).parts
	for began := time.Now(); ; {
		if seq, err = st.stream.publish(w); !errors.Is(err, errBusy) {
			break
		}
		if time.Since(began) > patience || !sleep(st.stream.ctx, time.Millisecond+mathrand.N(2*time.Millisecond)) {
			return 0, unavailable(err)
		}
	}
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

func (st *state) dropParts(keys []string) {
	for _, key := range keys {
		_, _ = st.put(write{name: named(kindPart, key)}) // One that stays costs only its room.
	}
}
