package disk

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bulkhub/bulkhub/internal/base/durable"
)

var bucket = []byte("keys")

// store is queue.Store on bbolt.
type store struct {
	db *bbolt.DB

	mu       sync.Mutex // held while watchers are called
	watchers map[*watcher]struct{}
}

type watcher struct {
	prefix string
	see    func(key string, value []byte)
}

// openStore opens the store's file, and checks all of it. existed says that it cannot be new.
func openStore(files durable.Files, path string, existed bool) (*store, error) {
	db, err := openChecked(path, existed)
	var damage damagedStore
	if errors.As(err, &damage) {
		return nil, fmt.Errorf("%s is damaged (%w); restore it from a backup, or move it away to start without "+
			"the endpoints and subscriptions that were registered; waiting events are not in it", path, err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	db.MaxBatchDelay = time.Millisecond
	db.AllocSize = 1 << 20
	if err := files.Sync(filepath.Dir(path)); err != nil {
		_ = db.Close()
		return nil, err
	}
	return &store{db: db, watchers: map[*watcher]struct{}{}}, nil
}

// Get implements queue.Store.
func (s *store) Get(key string) (value []byte, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		if b := tx.Bucket(bucket); b != nil {
			value = bytes.Clone(b.Get([]byte(key)))
		}
		return nil
	})
	return value, err
}

// Update implements queue.Store. One that changes nothing writes nothing, and
// so works on a full disk.
func (s *store) Update(key string, change func(old []byte) ([]byte, error)) error {
	old, err := s.Get(key)
	if err != nil {
		return err
	}
	value, err := change(bytes.Clone(old))
	if err != nil {
		return err
	}
	if (value == nil) != (old == nil) || !bytes.Equal(value, old) {
		if err := s.write([]byte(key), change); err != nil {
			return err
		}
	}
	return s.announce(key)
}

func (s *store) write(key []byte, change func(old []byte) ([]byte, error)) error {
	var refusal error
	err := s.db.Batch(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucket)
		if err != nil {
			return err
		}
		var value []byte
		value, refusal = change(bytes.Clone(b.Get(key)))
		switch {
		case refusal != nil:
			return nil
		case value == nil:
			return b.Delete(key)
		}
		return b.Put(key, value)
	})
	if err != nil {
		return unavailable(err)
	}
	return refusal
}

// announce reads the key afresh, so that watchers end on the last of two racing updates.
func (s *store) announce(key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, err := s.Get(key)
	if err != nil {
		return err
	}
	for w := range s.watchers {
		if strings.HasPrefix(key, w.prefix) {
			w.see(key, value)
		}
	}
	return nil
}

// WatchKeys implements queue.Store.
func (s *store) WatchKeys(prefix string, see func(key string, value []byte)) (func(), error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.scan(prefix, see); err != nil {
		return nil, err
	}
	w := &watcher{prefix, see}
	s.watchers[w] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}, nil
}

// scan calls see outside the transaction: a Get within one can deadlock with a write that grows the file.
func (s *store) scan(prefix string, see func(key string, value []byte)) error {
	var found [][2][]byte
	err := s.db.View(func(tx *bbolt.Tx) error {
		b := tx.Bucket(bucket)
		if b == nil {
			return nil
		}
		c := b.Cursor()
		for k, v := c.Seek([]byte(prefix)); k != nil && bytes.HasPrefix(k, []byte(prefix)); k, v = c.Next() {
			found = append(found, [2][]byte{bytes.Clone(k), bytes.Clone(v)})
		}
		return nil
	})
	for _, pair := range found {
		see(string(pair[0]), pair[1])
	}
	return err
}
