package shape

import "github.com/bulkhub/bulkhub/internal/event/field"

// pending is a path to remove, whose names before depth have been found.
type pending struct {
	path  field.Path
	depth int
}

// remove returns the document less every occurrence of the paths. It reads the document once.
func (e *editor) remove(document []byte, paths []pending) []byte {
	e.begin(document)
	if len(paths) > 0 && e.isContainer(0) {
		e.removeWithin(0, paths)
	}
	return e.finish()
}

// removeWithin edits the object or array that opens at source[at], and returns the position just past it.
func (e *editor) removeWithin(at int, paths []pending) int {
	var buffer field.NameBuffer
	isObject := e.source[at] == '{'
	base := len(e.stack)
	anyKept := false
	previousEnd := at + 1
	cursor := field.Enter(e.source, at)
	for index := 0; cursor.Next(); index++ {
		var removed bool
		if isObject {
			removed = e.followMember(paths, cursor.Name(&buffer))
		} else {
			removed = e.followElement(paths, index)
		}
		// The comma before a member stays only if both it and an earlier member do.
		if index > 0 && (removed || !anyKept) {
			e.replace(previousEnd, cursor.Start, nil)
		}
		if removed {
			e.replace(cursor.Start, cursor.ValueEnd(), nil)
		} else if len(e.stack) > base && e.isContainer(cursor.ValueStart) {
			cursor.SetValueEnd(e.removeWithin(cursor.ValueStart, e.stack[base:]))
		}
		anyKept = anyKept || !removed
		previousEnd = cursor.ValueEnd()
		e.stack = e.stack[:base]
	}
	return cursor.Start + 1
}

// followMember reports whether a member is to be removed. If not, it has pushed the paths that lead into the member.
func (e *editor) followMember(paths []pending, name []byte) bool {
	for i := range paths {
		p := &paths[i]
		names := p.path.Match(p.depth, name)
		if p.depth+names == p.path.Len() || p.path.Contains(p.depth, name) {
			return true
		}
		if names > 0 {
			e.stack = append(e.stack, pending{p.path, p.depth + names})
		}
	}
	return false
}

// followElement is followMember for an element of an array. A number in a path picks one element, and any other name
// leads into all of them.
func (e *editor) followElement(paths []pending, index int) bool {
	for _, p := range paths {
		switch picked := p.path.Index(p.depth); {
		case picked < 0:
			e.stack = append(e.stack, p)
		case picked != index:
		case p.depth+1 == p.path.Len():
			return true
		default:
			e.stack = append(e.stack, pending{p.path, p.depth + 1})
		}
	}
	return false
}
