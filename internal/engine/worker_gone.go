package engine

import (
	"encoding/json"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// goneRecord is stored for a subqueue that its destination has stopped, so that
// the status still says why after a restart.
type goneRecord struct {
	Reason string `json:"reason"`
	// Revision is that of the settings which got the answer.
	Revision string `json:"revision"`
}

func (w *worker) goneKey() string { return "gone/" + w.sub.name }

// stopAsGone stops the subqueue, unless its settings have changed since the request left.
func (w *worker) stopAsGone(cause batcher.Outcome, revision string) {
	if _, d := w.queue.settings(); d == nil || d.revision != revision {
		return
	}
	record := &goneRecord{Reason: describeOutcome(cause), Revision: revision}
	value, _ := json.Marshal(record) // Strings always encode.
	w.queue.warn("cannot store why the queue stopped", queue.Put(w.queue.engine.Backend, w.goneKey(), value))
	w.gone.Store(record)
	w.cursorSaved(w.SetMode(queue.Stopped))
	w.logger.Warn("the destination is gone, so the queue is stopped; its events are kept",
		"status", cause.Status, "reason", cause.Reason)
	w.settingsChanged()
}

// loadGone reads why a stopped subqueue is stopped. Without a record, an operator stopped it.
func (w *worker) loadGone() {
	if w.Mode() != queue.Stopped {
		return
	}
	value, err := w.queue.engine.Backend.Get(w.goneKey())
	record := new(goneRecord)
	if err == nil && json.Unmarshal(value, record) == nil {
		w.gone.Store(record)
	}
}

// forgetGone deletes the record, which may also be left from an earlier queue with this name.
func (w *worker) forgetGone() {
	w.gone.Store(nil)
	store := w.queue.engine.Backend
	if value, _ := store.Get(w.goneKey()); value != nil {
		w.queue.warn("cannot forget why the queue stopped", queue.Put(store, w.goneKey(), nil))
	}
}

// restartIfReplaced starts a subqueue whose destination was gone, once it has other settings.
func (w *worker) restartIfReplaced() {
	record := w.gone.Load()
	_, d := w.queue.settings()
	if record == nil || d == nil || d.revision == record.Revision {
		return
	}
	// The record stays stored, where it means nothing while the subqueue runs. This
	// may be called from a watcher of the store, which must not write to it.
	w.gone.Store(nil)
	w.queue.warn("cannot save that the queue runs again", w.SetMode(queue.Running))
}
