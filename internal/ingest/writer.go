// Package ingest is the one write path. Whatever stores events in queues does so
// through a Write, which authorises, stamps, routes, checks and commits them.
// A source only decodes a request and words the reply.
package ingest

import (
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// Writer begins Writes. It is safe for concurrent use.
type Writer struct {
	topologies   *topology.Manager
	engine       *engine.Engine
	logger       *slog.Logger
	unrouted     atomic.Uint64
	warnUnrouted rate.Sometimes
}

// NewWriter returns a Writer that routes by the Manager's topologies.
func NewWriter(topologies *topology.Manager, e *engine.Engine, logger *slog.Logger) *Writer {
	return &Writer{
		topologies: topologies, engine: e, logger: logger, warnUnrouted: rate.Sometimes{Interval: time.Minute},
	}
}

// Begin starts a Write for a caller, who must Close it.
func (w *Writer) Begin(caller *auth.Caller) *Write {
	stale := w.topologies.UpToDate() // It speaks of a Topology that is acquired after it.
	return &Write{writer: w, caller: caller, stale: stale, topology: w.topologies.Acquire()}
}

// Unrouted returns how many events have matched no queue.
func (w *Writer) Unrouted() uint64 { return w.unrouted.Load() }

func (w *Writer) countUnrouted(topic schema.Topic, events int) {
	total := w.unrouted.Add(uint64(events))
	w.warnUnrouted.Do(func() {
		w.logger.Warn("events match no subscription and are not stored",
			"type", topic.Type, "tags", topic.Tags, "unrouted", total)
	})
}
