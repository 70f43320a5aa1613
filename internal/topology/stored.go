package topology

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/bulkhub/bulkhub/queue"
)

// recordKey names a stored Record.
type recordKey struct {
	kind Kind
	id   string
}

func (k recordKey) String() string { return string(k.kind) + "/" + k.id }

// storedRecords is this node's copy of the Records in the store.
type storedRecords struct {
	logger   *slog.Logger
	onChange func()
	stops    []func()

	mu      sync.Mutex
	records map[recordKey]*Record
	changed map[recordKey]bool // since the last takeChanged
}

func newStoredRecords(logger *slog.Logger, onChange func()) *storedRecords {
	return &storedRecords{
		logger: logger, onChange: onChange, records: map[recordKey]*Record{}, changed: map[recordKey]bool{},
	}
}

// watch reads the Records, and follows them until close.
func (s *storedRecords) watch(store queue.Store) error {
	for _, kind := range []Kind{EndpointKind, SubscriptionKind} {
		prefix := recordKey{kind: kind}.String()
		stop, err := store.WatchKeys(prefix, func(key string, value []byte) {
			s.see(recordKey{kind, strings.TrimPrefix(key, prefix)}, value)
		})
		if err != nil {
			s.close()
			return err
		}
		s.stops = append(s.stops, stop)
	}
	return nil
}

func (s *storedRecords) close() {
	for _, stop := range s.stops {
		stop()
	}
}

func (s *storedRecords) see(key recordKey, value []byte) {
	record, err := decodeRecord(key.id, value)
	if err != nil {
		s.logger.Error("a stored "+string(key.kind)+" cannot be read, and is left alone",
			"id_starts", key.id[:min(8, len(key.id))], "error", err) // The rest of the id may be a secret.
	}
	s.mu.Lock()
	if record == nil {
		delete(s.records, key)
	} else {
		s.records[key] = record
	}
	s.changed[key] = true
	s.mu.Unlock()
	s.onChange()
}

func (s *storedRecords) get(key recordKey) *Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[key]
}

func (s *storedRecords) all() map[recordKey]*Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records)
}

func (s *storedRecords) takeChanged() []recordKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := slices.Collect(maps.Keys(s.changed))
	s.changed = map[recordKey]bool{}
	return keys
}

func (s *storedRecords) markChanged(keys ...recordKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		s.changed[key] = true
	}
}

// decodeRecord returns nil for an absent value.
func decodeRecord(id string, value []byte) (*Record, error) {
	if value == nil {
		return nil, nil
	}
	record := &Record{ID: id}
	if err := json.Unmarshal(value, record); err != nil {
		return nil, err
	}
	return record, nil
}

func encodeRecord(record *Record) ([]byte, error) {
	if record == nil {
		return nil, nil
	}
	var value bytes.Buffer
	out := json.NewEncoder(&value)
	out.SetEscapeHTML(false) // Or a script could grow to six times its size.
	err := out.Encode(record)
	return value.Bytes(), err
}

// updateStored changes a Record in the store. undo puts the old one back, unless
// somebody has changed it again. It is nil if nothing can have been written.
func updateStored(
	store queue.Store,
	key recordKey,
	change func(*Record) (*Record, error),
) (undo func() error, _ error) {
	err := store.Update(key.String(), func(before []byte) ([]byte, error) {
		undo = nil
		old, err := decodeRecord(key.id, before)
		if err != nil {
			return nil, err
		}
		record, err := change(old)
		if err != nil {
			return nil, err
		}
		after, err := encodeRecord(record)
		undo = func() error { return replaceIfEqual(store, key, after, before) }
		return after, err
	})
	return undo, err
}

func replaceIfEqual(store queue.Store, key recordKey, expected, replacement []byte) error {
	return store.Update(key.String(), func(present []byte) ([]byte, error) {
		if bytes.Equal(present, expected) {
			return replacement, nil
		}
		return present, nil
	})
}
