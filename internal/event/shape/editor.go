package shape

// editor copies a valid JSON document with parts of it replaced. It copies nothing until the first change.
//
// It writes to two buffers in turn, so that the result of one pass can be the source of the next.
type editor struct {
	source []byte
	// copied is how much of the source has been copied or dropped. It is 0 while nothing has changed.
	copied        int
	output, spare []byte
	// stack holds the paths that are pending at each open level of a remove, the innermost last.
	stack []pending
	// noted says that the last remove met a member on a path that it was only to note.
	noted bool
}

// begin starts a pass over a document.
func (e *editor) begin(document []byte) {
	e.source = document
	e.copied = 0
	e.output = e.output[:0]
}

// replace puts text in the place of source[from:to]. The calls of a pass must go from left to right.
func (e *editor) replace(from, to int, text []byte) {
	e.output = append(e.output, e.source[e.copied:from]...)
	e.output = append(e.output, text...)
	e.copied = to
}

// finish ends the pass and returns the document, which is valid until the second pass from now begins.
func (e *editor) finish() []byte {
	if e.copied == 0 {
		return e.source
	}
	edited := append(e.output, e.source[e.copied:]...)
	e.output, e.spare = e.spare, edited
	return edited
}

func (e *editor) isContainer(at int) bool {
	return at < len(e.source) && (e.source[at] == '{' || e.source[at] == '[')
}
