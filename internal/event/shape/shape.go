// Package shape applies the settings where, remove and set to events. It works on an event's bytes, so whatever it
// does not remove or set keeps its spelling and its order.
package shape

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/bulkhub/bulkhub/internal/event/condition"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Shaper is compiled settings. Many goroutines may use it at once. A nil Shaper leaves every event as it is.
type Shaper struct {
	where *condition.Condition
	// remove holds the paths to remove from a document, and removeInUpdate the same paths inside doc and upsert.
	remove, removeInUpdate []pending
	set                    []assignment
	// firstPass is remove, after the paths of set.
	firstPass []pending
}

// New compiles the settings. It returns nil if they shape nothing.
func New(settings schema.Shape) (*Shaper, error) {
	if settings.Where == "" && len(settings.Remove) == 0 && len(settings.Set) == 0 {
		return nil, nil
	}
	s := new(Shaper)
	if settings.Where != "" {
		where, err := condition.Compile(settings.Where)
		if err != nil {
			return nil, fmt.Errorf("where: %w", err)
		}
		s.where = where
	}
	for _, text := range settings.Remove {
		path, err := field.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("remove: %w", err)
		}
		s.remove = append(s.remove, pending{path: path})
		s.removeInUpdate = append(s.removeInUpdate, inside("doc", path), inside("upsert", path))
	}
	for _, text := range slices.Sorted(maps.Keys(settings.Set)) {
		a, err := newAssignment(text, settings.Set[text])
		if err != nil {
			return nil, fmt.Errorf("set: %w", err)
		}
		a.mayOverlap = slices.ContainsFunc(s.set, func(earlier assignment) bool {
			return a.path.Match(0, []byte(earlier.path.Name(0))) > 0
		})
		s.set = append(s.set, a)
		s.firstPass = append(s.firstPass, pending{path: a.path, onlyNote: true})
	}
	s.firstPass = append(s.firstPass, s.remove...)
	return s, nil
}

func inside(parent string, path field.Path) pending {
	names := []string{parent}
	for depth := range path.Len() {
		names = append(names, path.Name(depth))
	}
	return pending{path: field.Of(names...)}
}

// RemoveOnly returns a Shaper with the same remove and nothing else, or nil if there is no remove.
func (s *Shaper) RemoveOnly() *Shaper {
	if s == nil || len(s.remove) == 0 {
		return nil
	}
	return &Shaper{remove: s.remove, removeInUpdate: s.removeInUpdate, firstPass: s.remove}
}

// Result is what became of some items.
type Result struct {
	// Items are the items that were kept, in their order. If none was dropped or changed, it is the very slice that
	// Apply was given.
	Items []queue.Item
	// Filtered counts the items for which the condition did not hold.
	Filtered int
	// Errors counts the items that were kept because the condition could not be evaluated.
	Errors int
}

// Workspace is the memory that Apply uses, and can use again. Its zero value is ready. It is for one goroutine.
type Workspace struct {
	items  []queue.Item
	edited []byte // the data of the items that were changed
	editor editor
}

// Apply shapes items, and leaves the given ones unchanged. The result is valid until the Workspace is used again.
// Items of raw bytes have no fields, and pass as they are.
func (s *Shaper) Apply(w *Workspace, items []queue.Item) Result {
	if s == nil {
		return Result{Items: items}
	}
	w.Reset()
	var result Result
	for i := range items {
		item := &items[i]
		document := field.Document(item)
		verb := verbOf(item)
		if item.Kind == queue.Raw || verb == split.Delete {
			w.items = append(w.items, *item)
			continue
		}
		if verb == split.Update {
			w.keep(item, document, w.editor.remove(document, s.removeInUpdate))
			continue
		}
		if s.where != nil {
			holds, err := s.where.Match(document)
			if err != nil {
				result.Errors++
			} else if !holds {
				result.Filtered++
				continue
			}
		}
		w.keep(item, document, s.edit(&w.editor, document))
	}
	result.Items = w.items
	if result.Filtered == 0 && len(w.edited) == 0 {
		result.Items = items
	}
	return result
}

// maxKeptBytes is the largest buffer that a Workspace keeps for its next use.
const maxKeptBytes = 8 << 20

// Reset drops the Workspace's references to the items that it was last used for.
func (w *Workspace) Reset() {
	clear(w.items)
	w.items = w.items[:0]
	w.edited = w.edited[:0]
	w.editor.source = nil
	if max(cap(w.edited), cap(w.editor.output), cap(w.editor.spare)) > maxKeptBytes {
		*w = Workspace{}
	}
}

func verbOf(item *queue.Item) split.Verb {
	if item.Kind != queue.Action {
		return ""
	}
	return split.VerbOf(item.Data)
}

func (s *Shaper) edit(e *editor, document []byte) []byte {
	document = e.remove(document, s.firstPass)
	if field.Value(document).Kind() != field.Object {
		return document
	}
	for i := range s.set {
		if a := &s.set[i]; e.noted || a.mayOverlap {
			document = e.set(document, a)
		} else {
			document = e.add(document, a)
		}
	}
	return document
}

// keep adds an item to the result, with its document replaced by the edited one.
func (w *Workspace) keep(item *queue.Item, document, edited []byte) {
	w.items = append(w.items, *item)
	if bytes.Equal(document, edited) {
		return
	}
	actionLine := item.Data[:len(item.Data)-len(document)]
	start := len(w.edited)
	w.edited = append(w.edited, actionLine...)
	w.edited = append(w.edited, edited...)
	w.items[len(w.items)-1].Data = slices.Clip(w.edited[start:])
}

// Without returns a valid JSON document less every occurrence of a field. If there is none, it returns the document
// itself.
func Without(document []byte, path field.Path) []byte {
	var e editor
	return e.remove(document, []pending{{path: path}})
}
