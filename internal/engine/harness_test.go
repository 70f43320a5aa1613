package engine_test

import (
	"fmt"
	"log/slog"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// openEngine opens an Engine whose commands store items with no write path in between.
func openEngine(backend queue.Backend) (e *engine.Engine, err error) {
	requeue := func(id string, items []queue.Item, origin engine.Origin) error {
		q, err := e.Queue(id)
		if err != nil {
			return err
		}
		queue.EditMeta(items, func(m *queue.Meta) { m.Rejection = nil })
		return store(q, items, origin)
	}
	e, err = engine.Open(engine.Options{Backend: backend, Logger: slog.New(slog.DiscardHandler), Requeue: requeue})
	return e, err
}

func specOf(c schema.Queue, sender batcher.Sender) engine.Spec {
	spec := engine.Spec{
		ID: c.ID, Revision: fmt.Sprint(c), Batching: batcher.PolicyOf(&c),
		Storage: engine.Storage{
			Path: c.Path, Concurrency: c.Concurrency, Retain: c.Retain,
			MaxSize: int64(c.MaxSize), DropOldest: c.WhenFull == schema.DropOldest,
		},
		Sink: engine.Sink{NewSender: func() (batcher.Sender, error) { return sender, nil }},
	}
	spec.Storage.Key, spec.Storage.KeyPath, spec.Storage.KeyAt = keyAt(c.Key), c.Key, keyAt
	return spec
}

func keyAt(path string) func(*queue.Item) ([]byte, bool) {
	key := field.ParseKey(path)
	if key.IsZero() {
		return nil
	}
	return func(it *queue.Item) ([]byte, bool) { return key.Get(it.Data) }
}

func apply(e *engine.Engine, change engine.Change) error {
	plan, err := e.Prepare(change)
	if err != nil {
		return err
	}
	plan.Commit(func() {})
	return nil
}

func store(q *engine.Queue, items []queue.Item, origin engine.Origin) error {
	tx := engine.Transaction{Origin: origin}
	defer tx.Abort()
	if err := tx.Add(items, q); err != nil {
		return err
	}
	return tx.Commit()
}
