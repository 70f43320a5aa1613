package split

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// ChunkOptions are a Chunker's settings. The zero value is usable.
type ChunkOptions struct {
	// Size is the most input in a chunk, 1 MiB by default. A larger item goes alone.
	Size int
	// MaxItem is the largest item, 100 MiB by default. It bounds the memory used.
	MaxItem int
	// SkipHeader drops the first line or record. It is for Lines and CSV.
	SkipHeader bool
	// ObjectsOnly is as for a Scanner.
	ObjectsOnly bool
}

// Chunk is a request body that holds whole items, for the Chunker's mode.
type Chunk struct {
	Body []byte
	// Line is the number, in the input, of the body's first line.
	Line  int
	Items int
}

// Locate takes the daemon's refusal of the chunk, and makes the line that it
// names count from the start of the input. Other errors pass unchanged.
func (c Chunk) Locate(err error) error {
	if f, ok := errors.AsType[*fault.Error](err); ok && f.Code == fault.Invalid {
		var line int
		if n, _ := fmt.Sscanf(f.Message, linePrefix, &line); n == 1 {
			_, cause, _ := strings.Cut(f.Message, ": ")
			return &Error{c.Line + line - 1, cause}
		}
	}
	return err
}

// Chunker cuts a stream of any length into request bodies. The same input
// gives the same chunks, however its reads fall, with one exception: when a
// reader that cannot seek is slow, what has arrived goes out in a short chunk.
type Chunker struct {
	opts    ChunkOptions
	scanner Scanner // its body is a window on the input
	in      *feed
	readErr error // why the input ended early

	chunk      Chunk // being gathered; its Body is not yet set
	start, end int   // of its items in the window
	// Whether its first and its last item are in a top-level array.
	startsInArray, endsInArray bool
}

// NewChunker returns a Chunker that reads r. Unless the mode is Whole, it
// turns UTF-16 that has a BOM into UTF-8.
func NewChunker(r io.Reader, mode Mode, opts ChunkOptions) *Chunker {
	opts.Size, opts.MaxItem = cmp.Or(opts.Size, 1<<20), cmp.Or(opts.MaxItem, 100<<20)
	live := !seeks(r)
	if mode != Whole {
		r = transform.NewReader(bufio.NewReaderSize(r, readSize), unicode.BOMOverride(transform.Nop))
	}
	return &Chunker{
		opts:    opts,
		scanner: Scanner{mode: mode, partial: true, ObjectsOnly: opts.ObjectsOnly},
		in:      newFeed(r, live),
	}
}

// Next returns the next chunk, which is the caller's to keep, or io.EOF. The
// items before a mistake come first; then the mistake does, as an *Error whose
// line counts from the start of the input.
func (c *Chunker) Next(ctx context.Context) (Chunk, error) {
	s := &c.scanner
	if c.opts.SkipHeader && s.mode != Lines && s.mode != CSV {
		return Chunk{}, fault.New(fault.Invalid, "only lines and CSV have a header to skip: split by lines or csv")
	}
	for slow := false; s.err == nil; {
		var at span
		err := s.find(&at)
		switch {
		case err == nil && at.end-at.start > c.opts.MaxItem:
			s.err = c.tooLarge(at.start)
		case err == nil && c.opts.SkipHeader:
			c.opts.SkipHeader = false
		case err == nil && c.chunk.Items > 0 && at.end-c.start > c.opts.Size:
			full := c.take()
			c.add(at)
			return full, nil
		case err == nil:
			c.add(at)
		case !errors.Is(err, errMore):
			s.err = err
		case c.readErr != nil:
			s.err = c.readErr
		case len(s.body)-s.pos > c.opts.MaxItem+readSize:
			s.err = c.tooLarge(s.pos)
		case c.chunk.Items > 0 && (slow || s.pos-c.start > c.opts.Size):
			return c.take(), nil
		default:
			if slow, err = c.read(ctx); err != nil {
				return Chunk{}, err
			}
		}
	}
	if c.chunk.Items > 0 {
		return c.take(), nil
	}
	return Chunk{}, s.err
}

func (c *Chunker) tooLarge(start int) error {
	return c.scanner.fail(start, fmt.Sprintf(
		"the item that starts here is over %d bytes: split the input, or look for a quote or a bracket that is never closed", c.opts.MaxItem))
}

func (c *Chunker) add(at span) {
	inArray := c.scanner.array != outside
	if c.chunk.Items == 0 {
		c.chunk.Line, c.start, c.startsInArray = c.scanner.lineAt(at.start), at.start, inArray
	}
	c.chunk.Items++
	c.end, c.endsInArray = at.end, inArray
}

// take returns the gathered items, with what they need to read the same on their own.
func (c *Chunker) take() Chunk {
	chunk, mode, items := c.chunk, c.scanner.mode, c.scanner.body[c.start:c.end]
	c.chunk = Chunk{}
	var before, after string
	if c.startsInArray {
		before = "["
	}
	if c.endsInArray {
		after = "]"
	}
	if (mode == Lines || mode == CSV) && (bytes.HasPrefix(items, []byte(bom)) || Misencoded(items) != "") {
		before = bom // Or the daemon would take these bytes for the mark of an encoding.
	}
	chunk.Body = bytes.Join([][]byte{[]byte(before), items, []byte(after)}, nil)
	return chunk
}

// read slides the window past what is done with, and adds more input to it.
// It reports whether the input is slow. An error is the context's.
func (c *Chunker) read(ctx context.Context) (slow bool, err error) {
	s := &c.scanner
	keep := s.pos
	if c.chunk.Items > 0 {
		keep = c.start
	}
	// One more byte stays, to tell "\r\n" from two line breaks.
	if n := keep - 1; n > 0 {
		if s.array != outside {
			s.lineOfArray()
		}
		s.lineAt(keep)
		s.body = s.body[:copy(s.body, s.body[n:])]
		s.pos, s.counted, c.start, c.end = s.pos-n, s.counted-n, c.start-n, c.end-n
		s.begun = true
	}
	s.nextLF = 0

	// An unfinished item is scanned again, so its room doubles to keep that linear.
	pending := len(s.body) - s.pos
	want := max(c.opts.Size, min(pending, c.opts.MaxItem+readSize+1-pending))
	s.body, slow, err = c.in.read(ctx, s.body, want)
	switch {
	case errors.Is(err, io.EOF):
		s.partial = false
	case ctx.Err() != nil:
		return false, ctx.Err()
	default:
		c.readErr = err
	}
	return slow, nil
}
