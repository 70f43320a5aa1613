package engine

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// In a cluster, a key's items stay in one subqueue because every node divides
// them by the queue's stored keyLayout, whatever its own settings are. One node
// changes that layout for all, in three steps (layout_switch.go):
//
//  1. It stores the present layout with a pause. The Update returns once every
//     live node has seen that, and then none of them starts a write.
//  2. It has the last items sent, and checks that the queue is empty.
//  3. It replaces the pause by the new layout, or else by the old one.
//
// Any node ends a pause that has lasted for maxPause, which makes step 3 fail.
// A write may outlast step 1 if it is slow or its node is cut off, so each
// write checks the layout again before it is acknowledged (layout_part.go).
const (
	// writesWait is how long step 1 waits for a node's writes in progress.
	writesWait = time.Second
	// drainWait is how long step 2 waits for the last items to be delivered.
	drainWait = time.Second
	maxPause  = 3 * time.Second
)

// keyLayout says how a cluster divides a queue's items by their keys.
type keyLayout struct {
	// Subqueues is how many of the first subqueues the keys are hashed over.
	Subqueues int `json:"subqueues"`
	// Key is the queue's `key`. While it is empty, each node uses its own.
	Key string `json:"key"`
	// Pause is a random text while a node is changing the layout, and otherwise empty.
	Pause string `json:"pause,omitempty"`
}

// noKeyLayout is the layout of a queue that has none stored.
var noKeyLayout = keyLayout{Subqueues: 1}

// parseKeyLayout also reads format 1, which stored only the number of subqueues.
func parseKeyLayout(stored []byte) keyLayout {
	var l keyLayout
	if json.Unmarshal(stored, &l) != nil {
		l.Subqueues, _ = strconv.Atoi(string(stored)) // An absent value gives 0.
	}
	l.Subqueues = max(1, l.Subqueues)
	return l
}

func (l keyLayout) encode() []byte {
	if l == noKeyLayout {
		return nil
	}
	encoded, _ := json.Marshal(l) // It has only strings and numbers.
	return encoded
}

func (l keyLayout) unpaused() keyLayout { return keyLayout{Subqueues: l.Subqueues, Key: l.Key} }

// seenLayout is a keyLayout as this node follows it.
type seenLayout struct {
	keyLayout
	// awaitingWrites is set during a pause for as long as step 1 is still waiting for this node.
	awaitingWrites bool
}

// keyLayouts is this node's copy of every queue's stored keyLayout.
type keyLayouts struct {
	engine       *Engine
	byQueue      sync.Map // of seenLayout, by id
	stopWatching func()
	closed       atomic.Bool
}

// watchKeyLayouts does nothing on a lone node, where Queue.mu is enough to change a layout.
func (e *Engine) watchKeyLayouts() (err error) {
	if e.shared == nil {
		return nil
	}
	e.keyLayouts.engine = e
	e.keyLayouts.stopWatching, err = e.Backend.WatchKeys(keyPartitionsPrefix, e.keyLayouts.see)
	return err
}

func (k *keyLayouts) close() {
	k.closed.Store(true)
	if k.stopWatching != nil {
		k.stopWatching()
	}
}

func (k *keyLayouts) get(id string) seenLayout {
	if seen, found := k.byQueue.Load(id); found {
		return seen.(seenLayout)
	}
	return seenLayout{keyLayout: noKeyLayout}
}

// see must not take Engine.changeMu, which a node holds while it waits for the watchers.
func (k *keyLayouts) see(key string, stored []byte) {
	id := strings.TrimPrefix(key, keyPartitionsPrefix)
	if stored == nil {
		k.byQueue.Delete(id)
		return
	}
	layout := parseKeyLayout(stored)
	q := k.engine.find(id)
	if layout.Pause != "" {
		time.AfterFunc(maxPause, func() { k.endPause(id, layout) })
	}
	if layout.Pause != "" && q != nil {
		k.byQueue.Store(id, seenLayout{keyLayout: layout, awaitingWrites: true})
		pollFor(writesWait, func() bool { return !slices.ContainsFunc(q.Subqueues(), (*Subqueue).hasWriters) })
	}
	k.byQueue.Store(id, seenLayout{keyLayout: layout})
}

// endPause lets writes go on when the node that paused them has died or stalled.
func (k *keyLayouts) endPause(id string, paused keyLayout) {
	for !k.closed.Load() && k.get(id).keyLayout == paused {
		if k.replace(id, paused, paused.unpaused()) != nil {
			time.Sleep(resizeEvery)
		}
	}
}

var errLayoutChanged = errors.New("another node has changed the layout")

// replace stores a layout, unless the stored one is no longer old.
func (k *keyLayouts) replace(id string, old, layout keyLayout) error {
	return k.engine.Backend.Update(keyPartitionsPrefix+id, func(stored []byte) ([]byte, error) {
		if parseKeyLayout(stored) != old {
			return nil, errLayoutChanged
		}
		return layout.encode(), nil
	})
}

func (s *Subqueue) hasWriters() bool { return s.writers.Load() > 0 }

// pollFor reports whether a condition came to hold within a time.
func pollFor(limit time.Duration, holds func() bool) bool {
	if holds() {
		return true
	}
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
		if holds() {
			return true
		}
	}
	return false
}
