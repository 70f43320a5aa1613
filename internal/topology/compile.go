package topology

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// QueueSpec is a queue as a part of the daemon asks for it.
type QueueSpec struct {
	// Settings have the shape that users know from the configuration file.
	Settings schema.Queue
	// NewSender makes what is done with the queue's batches. revision is the one that its Target will have.
	NewSender func(revision string) (batcher.Sender, error)
	// DependsOn is whatever the Sender depends on beside Settings. A queue for
	// which both are unchanged keeps its Sender and its back-off.
	DependsOn string
	// Republishes is set if the Sender publishes events.
	Republishes bool
}

// compile splits a queue's settings into what the write path needs and what the engine does.
// The Target's Queue is left for the caller to fill in.
func compile(spec *QueueSpec) (*Target, engine.Spec, error) {
	settings := &spec.Settings
	revision, err := revisionOf(spec)
	if err != nil {
		return nil, engine.Spec{}, err
	}
	input, err := NewInput(settings)
	if err != nil {
		return nil, engine.Spec{}, err
	}
	newSender := spec.NewSender
	target := &Target{
		ID: settings.ID, Input: input, Revision: revision, Republishes: spec.Republishes, filter: settings.Subscribe,
	}
	keyAt := plainKeyAt // Most queues share this one, which saves a closure for each subscription.
	if input.Bulk {
		keyAt = func(path string) func(*queue.Item) ([]byte, bool) { return partitionKey(&target.Input, path) }
	}
	return target, engine.Spec{
		ID:       settings.ID,
		Revision: revision,
		Storage: engine.Storage{
			Path:        settings.Path,
			Concurrency: settings.Concurrency,
			Key:         keyAt(settings.Key),
			KeyPath:     settings.Key,
			KeyAt:       keyAt,
			MaxSize:     int64(settings.MaxSize),
			DropOldest:  settings.WhenFull == schema.DropOldest,
			Retain:      settings.Retain,
		},
		Batching: batcher.PolicyOf(settings),
		Sink: engine.Sink{
			URL:       maskedURLs(settings.URLs),
			Format:    string(settings.Format),
			NewSender: func() (batcher.Sender, error) { return newSender(revision) },
		},
	}, nil
}

func revisionOf(spec *QueueSpec) (string, error) {
	encoded, err := json.Marshal(&spec.Settings)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(append(encoded, spec.DependsOn...))
	return hex.EncodeToString(sum[:16]), nil
}

func maskedURLs(urls []string) string {
	masked := make([]string, len(urls))
	for i, url := range urls {
		masked[i] = redact.URL(url)
	}
	return strings.Join(masked, ", ")
}

// plainKeyAt is partitionKey for any queue that is not a bulk queue.
func plainKeyAt(path string) func(*queue.Item) ([]byte, bool) { return partitionKey(&Input{}, path) }

// partitionKey returns what finds an item's key: the _id that its publisher gave it, or else the value at a path.
func partitionKey(in *Input, path string) func(*queue.Item) ([]byte, bool) {
	key := field.ParseKey(path)
	if key.IsZero() && !in.Bulk {
		return nil
	}
	rules := in.Indexing
	return func(it *queue.Item) ([]byte, bool) {
		if id := rules.ID(it); id != nil {
			return id, true
		}
		return key.Get(field.Document(it))
	}
}
