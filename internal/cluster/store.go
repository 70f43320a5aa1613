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
	// spread has the other nodes' watchers see a key's change.
	spread func(key string, seq uint64) error

	mu       sync.Mutex // taken after the state's
	watchers map[*watcher]struct{}
}

// watcher has a line of changes of its own, so that a slow one holds up neither
// another nor the node's copy of the state, which it may itself be waiting for.
type watcher struct {
	prefix string
	see    func(key string, value []byte)
	seeMu  sync.Mutex // held while see is called, and taken before the store's mu
	line   []change   // guarded by the store's mu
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
	seq, err := s.state.update(named(kindKey, key), func(old entry) ([]byte, error) { return change(bytes.Clone(old.value)) })
	if err == nil && s.settle(key) {
		return s.spread(key, seq)
	}
	return err
}

// settle has a key's watchers see the changes so far, and reports whether it has any.
func (s *store) settle(key string) (watched bool) {
	for _, w := range s.allWatchers() {
		if strings.HasPrefix(key, w.prefix) {
			s.drain(w)
			watched = true
		}
	}
	return watched
}

func (s *store) settleAll() {
	for _, w := range s.allWatchers() {
		s.drain(w)
	}
}

func (s *store) allWatchers() []*watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.watchers))
}

// settleAt is settle for another node's change.
func (s *store) settleAt(key string, seq uint64) error {
	err := s.state.stream.reach(seq)
	s.settle(key)
	return err
}

func (s *store) changed(key string, e entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.watchers {
		if !strings.HasPrefix(key, w.prefix) {
			continue
		}
		if w.line = append(w.line, change{key, e.value}); len(w.line) == 1 {
			go s.drain(w)
		}
	}
}

func (s *store) drain(w *watcher) {
	w.seeMu.Lock()
	defer w.seeMu.Unlock()
	s.mu.Lock()
	line := w.line
	w.line = nil
	s.mu.Unlock()
	w.show(line)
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
		w.line = nil
	}, nil
}

// add returns the keys that a watcher will not be told of.
func (s *store) add(w *watcher) (present []change) {
	s.state.mu.Lock()
	defer s.state.mu.Unlock()
	prefix := named(kindKey, w.prefix)
	for name, e := range s.state.entries {
		if strings.HasPrefix(name, prefix) {
			present = append(present, change{name[len(prefix)-len(w.prefix):], e.value})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	return present
}
