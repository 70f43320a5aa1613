package bodies

import (
	"errors"
	"io"
	"math/bits"
	"sync"
)

const (
	leastBuffer = 1 << 10
	maxPooled   = 4 << 20
	// maxPiece is the largest step by which a body grows before it has a buffer of its full length.
	maxPiece = 256 << 10
	// A large body gets a buffer of its full length once one part in provenShare has arrived.
	provenShare = 8
)

// Body is a request's bytes, which its handler may change, until Release.
type Body struct {
	Bytes  []byte
	owner  *Budget
	buffer *[]byte
	copied int64 // the size of the buffer that Copied gave back
}

// Copied gives the memory back once the handler has made a copy. Nothing may still point into Bytes.
// The body's share of the budget then stands for that copy, until Release.
func (b *Body) Copied() {
	if b.buffer != nil {
		b.copied = b.size()
		recycle(b.buffer)
	}
	b.Bytes, b.buffer = nil, nil
}

// Release gives the memory and the share of the budget back. Nothing may still point into Bytes.
func (b *Body) Release() {
	b.Copied()
	if b.copied > 0 {
		b.owner.held.Add(-b.copied)
	}
	*b = Body{}
}

func (b *Body) size() int64 { return int64(cap(*b.buffer)) }

// pools has a pool of buffers for each power of two up to maxPooled.
var pools [32]sync.Pool

func poolFor(size int64) int { return bits.Len64(uint64(max(size, leastBuffer) - 1)) }

// capacityFor returns the capacity of newBuffer(size).
func capacityFor(size int64) int64 {
	if size > maxPooled {
		return size
	}
	return 1 << poolFor(size)
}

// newBuffer returns an empty buffer with room for size bytes.
func newBuffer(size int64) *[]byte {
	if size <= maxPooled {
		if buffer, ok := pools[poolFor(size)].Get().(*[]byte); ok {
			return buffer
		}
	}
	return new(make([]byte, 0, capacityFor(size)))
}

func recycle(buffer *[]byte) {
	if size := int64(cap(*buffer)); size <= maxPooled {
		*buffer = (*buffer)[:0]
		pools[poolFor(size)].Put(buffer)
	}
}

// builder collects a body in pooled pieces, and joins them once: as soon as the expected
// length can be believed, or else at the end. So a body does not grow by repeated copying.
type builder struct {
	budget   *Budget
	upload   *upload // nil if the bytes come from memory
	expected int64   // the likely length, or unknownLength
	exact    bool    // whether the body cannot be longer than expected
	limit    int64
	besides  int64 // what the same request holds outside this builder

	pieces  []*[]byte
	length  int64 // of the bytes in the pieces
	charged int64 // the capacity of the pieces
}

func (b *builder) readAll(from io.Reader) (Body, error) {
	if err := b.fill(from); err != nil {
		b.dropPieces()
		return Body{}, err
	}
	if len(b.pieces) > 1 {
		// A body that has arrived whole is not refused. The pieces are freed at once, so the excess is brief.
		b.budget.held.Add(capacityFor(b.length))
		b.join(b.length)
	}
	return Body{Bytes: *b.pieces[0], owner: b.budget, buffer: b.pieces[0]}, nil
}

func (b *builder) fill(from io.Reader) error {
	for !b.exact || b.length < b.expected {
		last, err := b.pieceWithRoom()
		if err != nil {
			return err
		}
		n, err := from.Read((*last)[len(*last):cap(*last)])
		*last = (*last)[:len(*last)+n]
		b.length += int64(n)
		switch {
		case b.length > b.limit:
			return tooLarge(b.limit)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return unreadable(err)
		}
	}
	return nil
}

// pieceWithRoom returns the piece that the next bytes go to.
func (b *builder) pieceWithRoom() (*[]byte, error) {
	if b.length == b.charged {
		if err := b.grow(); err != nil {
			return nil, err
		}
	}
	return b.pieces[len(b.pieces)-1], nil
}

func (b *builder) grow() error {
	size := min(max(b.length/4, tinyBody), maxPiece)
	whole := b.believesExpected()
	if whole {
		size = b.expected
		if !b.exact {
			size++ // The read that finds the end needs room too.
		}
	}
	err := b.budget.charge(claim{
		more:   capacityFor(size),
		own:    b.charged + b.besides,
		length: max(b.expected, b.length),
		upload: b.upload,
	})
	if err != nil {
		return err
	}
	if whole {
		b.join(size)
		return nil
	}
	b.pieces = append(b.pieces, newBuffer(size))
	b.charged += capacityFor(size)
	return nil
}

// believesExpected reports whether the body should now get a buffer of its expected length.
// Clients that announce much and send little must not use the budget up.
func (b *builder) believesExpected() bool {
	if b.expected <= b.length {
		return false
	}
	plenty := b.budget.held.Load()+capacityFor(b.expected) <= ordinaryTraffic
	return plenty || b.expected > smallBody && b.length >= b.expected/provenShare
}

// join replaces the pieces with one buffer for size bytes, which has been charged.
func (b *builder) join(size int64) {
	whole := newBuffer(size)
	for _, piece := range b.pieces {
		*whole = append(*whole, *piece...)
	}
	b.dropPieces()
	b.pieces = append(b.pieces, whole)
	b.charged = int64(cap(*whole))
}

func (b *builder) dropPieces() {
	for _, piece := range b.pieces {
		recycle(piece)
	}
	b.budget.held.Add(-b.charged)
	b.pieces = nil
	b.charged = 0
}
