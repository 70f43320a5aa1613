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
	// SkipHeader is how many lines or records to drop from the start, blank ones aside. It is for Lines and CSV.
	SkipHeader int
	// CheckHeader refuses an input whose header seems to come after what SkipHeader drops.
	CheckHeader bool
	// ObjectsOnly and KeepInvalid are as for a Scanner. The first invalid item starts a chunk, so that a daemon which
	// refuses it has stored all that came before.
	ObjectsOnly, KeepInvalid bool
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
	slow    bool  // the last read gave up waiting
	invalid int   // how many items were not JSON

	skipped []byte // the header, until it has been checked

	chunk      Chunk // being gathered; its Body is not yet set
	start, end int   // of its items in the window
	// Whether its first and its last item are in a top-level array.
	startsInArray, endsInArray bool
}

// NewChunker returns a Chunker that reads r. Unless the mode is Whole, it
// turns UTF-16 that has a BOM into UTF-8.
func NewChunker(r io.Reader, mode Mode, opts ChunkOptions) *Chunker {
	opts.Size = cmp.Or(opts.Size, 1<<20)
	opts.MaxItem = cmp.Or(opts.MaxItem, 100<<20)
	live := !seeks(r)
	if mode != Whole {
		r = transform.NewReader(bufio.NewReaderSize(r, readSize), unicode.BOMOverride(transform.Nop))
	}
	return &Chunker{
		opts:    opts,
		scanner: Scanner{mode: mode, partial: true, ObjectsOnly: opts.ObjectsOnly, KeepInvalid: opts.KeepInvalid},
		in:      newFeed(r, live),
	}
}

// Next returns the next chunk, which is the caller's to keep, or io.EOF. The
// items before a mistake come first; then the mistake does, as an *Error whose
// line counts from the start of the input.
func (c *Chunker) Next(ctx context.Context) (Chunk, error) {
	s := &c.scanner
	if c.opts.SkipHeader > 0 && s.mode != Lines && s.mode != CSV {
		return Chunk{}, fault.New(fault.Invalid, "only lines and CSV have a header to skip: split by lines or csv")
	}
	chunk, err := c.gather(ctx)
	if err != nil || c.skipped == nil {
		return chunk, err
	}
	err = checkHeader(s.mode, c.skipped, chunk.Body)
	c.skipped = nil
	if err != nil {
		s.err = err
		c.chunk = Chunk{}
		return Chunk{}, err
	}
	return chunk, nil
}

// Invalid returns how many of the items that have been read are not JSON.
func (c *Chunker) Invalid() int { return c.invalid }

// gather reads items until a chunk is full, or the input is slow or at its end.
func (c *Chunker) gather(ctx context.Context) (Chunk, error) {
	s := &c.scanner
	c.slow = false
	for s.err == nil {
		var at span
		switch err := s.find(&at); {
		case err == nil:
			if full, ok := c.accept(at); ok {
				return full, nil
			}
		case !errors.Is(err, errMore):
			s.err = err
		case c.readErr != nil:
			s.err = c.readErr
		case len(s.body)-s.pos > c.opts.MaxItem+readSize:
			s.err = c.tooLarge(s.pos)
		case c.chunk.Items > 0 && (c.slow || s.pos-c.start > c.opts.Size):
			return c.take(), nil
		default:
			if err := c.read(ctx); err != nil {
				return Chunk{}, err
			}
		}
	}
	if c.chunk.Items > 0 {
		return c.take(), nil
	}
	return Chunk{}, s.err
}

// accept takes an item that was found. If the item starts a new chunk, it returns the one before.
func (c *Chunker) accept(at span) (full Chunk, ok bool) {
	s := &c.scanner
	if at.end-at.start > c.opts.MaxItem {
		s.err = c.tooLarge(at.start)
		return Chunk{}, false
	}
	if c.opts.SkipHeader > 0 {
		c.opts.SkipHeader--
		if c.opts.CheckHeader {
			c.skipped = append(c.skipped, s.body[at.start:at.end]...)
		}
		return Chunk{}, false
	}
	if at.invalid != nil {
		c.invalid++
	}
	isFirstInvalid := at.invalid != nil && c.invalid == 1
	if c.chunk.Items > 0 && (at.end-c.start > c.opts.Size || isFirstInvalid) {
		full, ok = c.take(), true
	}
	inArray := s.array != outside
	if c.chunk.Items == 0 {
		c.chunk.Line = s.lineAt(at.start)
		c.start = at.start
		c.startsInArray = inArray
	}
	c.chunk.Items++
	c.end = at.end
	c.endsInArray = inArray
	return full, ok
}

func (c *Chunker) tooLarge(start int) error {
	return c.scanner.fail(start, fmt.Sprintf("the item that starts here is over %d bytes: "+
		"split the input, or look for a quote or a bracket that is never closed", c.opts.MaxItem))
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
// An error is the context's.
func (c *Chunker) read(ctx context.Context) (err error) {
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
		for _, position := range []*int{&s.pos, &s.counted, &s.validUntil, &s.flawAt, &c.start, &c.end} {
			*position -= n
		}
		s.begun = true
	}
	s.nextLF = 0

	// An unfinished item is scanned again, so its room doubles to keep that linear.
	pending := len(s.body) - s.pos
	want := max(c.opts.Size, min(pending, c.opts.MaxItem+readSize+1-pending))
	s.body, c.slow, err = c.in.read(ctx, s.body, want)
	switch {
	case errors.Is(err, io.EOF):
		s.partial = false
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		c.readErr = err
	}
	return nil
}
