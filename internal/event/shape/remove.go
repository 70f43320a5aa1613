package shape

import "github.com/bulkhub/bulkhub/internal/event/field"

// pending is a path whose names before depth have been found.
type pending struct {
	path  field.Path
	depth int
	// onlyNote marks a path that is not to be removed, but to be set afterwards. Noting on the way whether the document
	// has anything on that path spares most documents a second pass.
	onlyNote bool
}

// remove returns the document less every occurrence of the paths. It reads the document once.
func (e *editor) remove(document []byte, paths []pending) []byte {
	e.begin(document)
	e.noted = false
	if len(paths) > 0 && e.isContainer(0) {
		e.removeWithin(0, paths)
	}
	return e.finish()
}

// removeWithin edits the object or array that opens at source[at], and returns the position just past it.
func (e *editor) removeWithin(at int, paths []pending) int {
	var buffer field.NameBuffer
	var onPaths field.Initials
	for i := range paths {
		onPaths |= paths[i].path.Initials(paths[i].depth)
	}
	base := len(e.stack)
	wanted := onPaths
	leadingEnd := at + 1 // All that comes before this has been removed.
	cursor := field.Enter(e.source, at)
	for index := 0; cursor.Seek(wanted); index++ {
		var removed bool
		if e.source[at] == '{' {
			removed = e.followMember(paths, cursor.Name(&buffer))
		} else {
			removed = e.followElement(paths, index)
		}

		// The comma before a member stays only if both it and an earlier member do.
		isFirst, isLeading := cursor.PreviousEnd == at+1, cursor.PreviousEnd == leadingEnd
		if !isFirst && (removed || isLeading) {
			e.replace(cursor.PreviousEnd, cursor.Start, nil)
		}
		wanted = onPaths
		if removed && isLeading {
			leadingEnd = cursor.ValueEnd()
			wanted = field.AnyInitial // The next member loses its comma, whatever its name.
		}

		if removed {
			e.replace(cursor.Start, cursor.ValueEnd(), nil)
		} else if len(e.stack) > base && e.isContainer(cursor.ValueStart) {
			cursor.SetValueEnd(e.removeWithin(cursor.ValueStart, e.stack[base:]))
		}
		e.stack = e.stack[:base]
	}
	return cursor.Start + 1
}

// followMember reports whether a member is to be removed. If not, it has pushed the paths that lead into the member.
func (e *editor) followMember(paths []pending, name []byte) bool {
	for i := range paths {
		p := &paths[i]
		names := p.path.Match(p.depth, name)
		switch {
		case p.onlyNote:
			e.noted = e.noted || names > 0
		case p.depth+names == p.path.Len() || p.path.Contains(p.depth, name):
			return true
		case names > 0:
			e.stack = append(e.stack, pending{path: p.path, depth: p.depth + names})
		}
	}
	return false
}

// followElement is followMember for an element of an array. A number in a path picks one element, and any other name
// leads into all of them.
func (e *editor) followElement(paths []pending, index int) bool {
	for _, p := range paths {
		switch picked := p.path.Index(p.depth); {
		case p.onlyNote:
		case picked < 0:
			e.stack = append(e.stack, p)
		case picked != index:
		case p.depth+1 == p.path.Len():
			return true
		default:
			e.stack = append(e.stack, pending{path: p.path, depth: p.depth + 1})
		}
	}
	return false
}
