package inbox

import (
	"encoding/binary"
	"fmt"

	"github.com/bulkhub/bulkhub/queue"
)

// The journal is a second log, of the deletes since the index was last stored
// in it. An item is one of these bytes, part of the disk format, then varints.
const (
	// journalDeletes has ids, each as its distance from the one before.
	journalDeletes = iota + 1
	// journalIndex replaces everything before it.
	journalIndex
)

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// numbers reads varints. Past the end or a bad one it returns zeros, and sets bad.
type numbers struct {
	rest []byte
	bad  bool
}

func (in *numbers) next() uint64 {
	v, n := binary.Uvarint(in.rest)
	if n <= 0 {
		in.rest, in.bad = nil, true
		return 0
	}
	in.rest = in.rest[n:]
	return v
}

func (in *numbers) mark() queue.Mark { return queue.Mark{Items: in.next(), Bytes: in.next()} }

// length reads the length of a list, which cannot exceed the bytes that are left.
func (in *numbers) length() int {
	n := in.next()
	if n > uint64(len(in.rest)) {
		in.bad = true
		return 0
	}
	return int(n)
}

func encodeDeletes(ids []uint64) []byte {
	out, last := []byte{journalDeletes}, uint64(0)
	for _, id := range ids {
		out, last = appendNumbers(out, id-last), id
	}
	return out
}

func decodeDeletes(data []byte) (ids []uint64) {
	for in, id := (numbers{rest: data}), uint64(0); len(in.rest) > 0; {
		if id += in.next(); !in.bad {
			ids = append(ids, id)
		}
	}
	return ids
}

func (x *index) encode() []byte {
	out := append(make([]byte, 0, 64+4*x.count()), journalIndex)
	out = appendNumbers(out, x.end.Items, x.end.Bytes, uint64(len(x.extents)))
	for _, e := range x.extents {
		out = appendNumbers(out, e.From.Items, e.From.Bytes, e.To.Items, e.To.Bytes, e.size, e.live)
	}
	out = appendNumbers(out, uint64(len(x.moved)))
	for id, place := range x.moved {
		out = appendNumbers(out, id, place)
	}
	out = appendNumbers(out, uint64(x.count()))
	var last entry
	for i := range x.entries.n {
		if e := *x.entries.at(i); e.sender != 0 {
			out, last = appendNumbers(out, e.id-last.id, uint64(e.sender^last.sender), uint64(e.size)), e
		}
	}
	return out
}

func decodeIndex(data []byte) (*index, error) {
	in, x := numbers{rest: data}, newIndex()
	x.end = in.mark()
	for range in.length() {
		x.extents = append(x.extents, extent{queue.Span{From: in.mark(), To: in.mark()}, in.next(), in.next()})
	}
	for range in.length() {
		id := in.next()
		x.moved[id] = in.next()
	}
	var last entry
	for range in.length() {
		last = entry{last.id + in.next(), last.sender ^ uint32(in.next()), uint32(in.next())}
		x.entries.push(last)
		in.bad = in.bad || last.sender == 0
	}
	if in.bad {
		return nil, fmt.Errorf("the inbox's index: %w", queue.ErrMalformed)
	}
	return x, nil
}

// readJournal returns the last index that was stored, or an empty one, and the ids deleted since.
func readJournal(journal queue.Log) (x *index, deleted []uint64, err error) {
	x = newIndex()
	for it, err := range queue.Items(journal, 0) {
		switch {
		case err != nil:
		case len(it.Data) > 0 && it.Data[0] == journalDeletes:
			deleted = append(deleted, decodeDeletes(it.Data[1:])...)
		case len(it.Data) > 0 && it.Data[0] == journalIndex:
			x, err = decodeIndex(it.Data[1:])
			deleted = nil
		default:
			err = fmt.Errorf("the inbox's journal was written by a newer release of Bulkhub, so run that one: %w", queue.ErrMalformed)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return x, deleted, nil
}

// writeJournal returns the item's place once it is durable.
func writeJournal(journal queue.Log, data []byte) (queue.Mark, error) {
	blocks := queue.Encode([]queue.Item{{Data: data}})
	blocks[0].Shed()
	return journal.Append(blocks).Wait()
}
