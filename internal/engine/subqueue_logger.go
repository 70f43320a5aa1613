package engine

import (
	"context"
	"log/slog"
)

// logger returns the Engine's logger with the subqueue's name added. Unlike Logger.With, it
// takes next to no memory until something is logged, which for most subqueues is never.
func (s *Subqueue) logger() *slog.Logger { return slog.New(subqueueHandler{s}) }

// subqueueHandler is a slog.Handler that adds a subqueue's name to each record.
type subqueueHandler struct{ sub *Subqueue }

func (h subqueueHandler) named() slog.Handler {
	return h.sub.queue.engine.Logger.With("queue", h.sub.name).Handler()
}

// Enabled implements slog.Handler.
func (h subqueueHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.sub.queue.engine.Logger.Enabled(ctx, level)
}

// Handle implements slog.Handler.
func (h subqueueHandler) Handle(ctx context.Context, r slog.Record) error {
	return h.named().Handle(ctx, r)
}

// WithAttrs implements slog.Handler.
func (h subqueueHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.named().WithAttrs(attrs) }

// WithGroup implements slog.Handler.
func (h subqueueHandler) WithGroup(name string) slog.Handler { return h.named().WithGroup(name) }
