package cluster

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"
)

// store is queue.Store on the state stream.
type store struct {
	state *state
	// propagate has the other nodes' watchers see a key's change.
	propagate func(key string, seq uint64) error

	mu       sync.Mutex // taken after the state's
	watchers map[*watcher]struct{}
}

// watcher has a queue of changes of its own, so that a slow one holds up neither
// another nor the node's copy of the state, which it may itself be waiting for.
type watcher struct {
	prefix  string
	see     func(key string, value []byte)
	seeMu   sync.Mutex // held while see is called, and taken before the store's mu
	pending []change   // guarded by the store's mu
}

type change struct {
	key   string
	value []byte
}

func newStore(st *state) *store { return &store{state: st, watchers: map[*watcher]struct{}{}} }

// Get implements queue.Store.
func (s *store) Get(key string) ([]byte, error) {
	e, err := s.state.get(named(kindKey, key))
	return bytes.Clone(e.value), err
}

// Update implements queue.Store. It waits for the other nodes' watchers too, so
// that an event published anywhere after a registration finds it.
func (s *store) Update(key string, change func(old []byte) ([]byte, error)) error {
	seq, err := s.state.update(named(kindKey, key), func(old entry) ([]byte, error) {
		return change(bytes.Clone(old.value))
	})
	if err != nil {
		return err
	}
	watched := s.notify(key)
	if !watched {
		return nil
	}
	return s.propagate(key, seq)
}

// notify has a key's watchers see the changes so far, and reports whether it has any.
func (s *store) notify(key string) (watched bool) {
	for _, w := range s.allWatchers() {
		if strings.HasPrefix(key, w.prefix) {
			s.drain(w)
			watched = true
		}
	}
	return watched
}

func (s *store) flushWatchers() {
	for _, w := range s.allWatchers() {
		s.drain(w)
	}
}

func (s *store) allWatchers() []*watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.watchers))
}

// notifyAt is notify for another node's change.
func (s *store) notifyAt(key string, seq uint64) error {
	err := s.state.stream.reach(seq)
	s.notify(key)
	return err
}

func (s *store) changed(key string, e entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.watchers {
		if !strings.HasPrefix(key, w.prefix) {
			continue
		}
		w.pending = append(w.pending, change{key, e.value})
		if len(w.pending) == 1 {
			go s.drain(w)
		}
	}
}

func (s *store) drain(w *watcher) {
	w.seeMu.Lock()
	defer w.seeMu.Unlock()
	s.mu.Lock()
	pending := w.pending
	w.pending = nil
	s.mu.Unlock()
	w.show(pending)
}

func (w *watcher) show(changes []change) {
	for _, c := range changes {
		w.see(c.key, bytes.Clone(c.value))
	}
}

// WatchKeys implements queue.Store.
func (s *store) WatchKeys(prefix string, see func(key string, value []byte)) (func(), error) {
	if err := s.state.stream.sync(); err != nil {
		return nil, err
	}
	w := &watcher{prefix: prefix, see: see}
	w.seeMu.Lock()
	defer w.seeMu.Unlock()
	present := s.add(w)
	slices.SortFunc(present, func(a, b change) int { return strings.Compare(a.key, b.key) })
	w.show(present)
	return func() {
		w.seeMu.Lock()
		defer w.seeMu.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
		w.pending = nil
	}, nil
}

// add registers a watcher, and returns the keys that it matches now.
func (s *store) add(w *watcher) (present []change) {
	s.state.mu.Lock()
	defer s.state.mu.Unlock()
	for rest, e := range s.state.withPrefixLocked(named(kindKey, w.prefix)) {
		present = append(present, change{w.prefix + rest, e.value})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	return present
}
