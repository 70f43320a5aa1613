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
	// journalIndex starts an index, which replaces any earlier one once all its journalEntries have followed.
	journalIndex
	journalEntries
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

// encode yields the journal's items for the index, each valid until the next.
// In one piece, a large index would take several times its size to store.
func (x *index) encode(yield func([]byte) bool) {
	out := appendNumbers([]byte{journalIndex}, uint64(x.count()), x.end.Items, x.end.Bytes, uint64(len(x.extents)))
	for _, e := range x.extents {
		out = appendNumbers(out, e.From.Items, e.From.Bytes, e.To.Items, e.To.Bytes, e.size, e.live)
	}
	for id, place := range x.moved {
		out = appendNumbers(out, id, place)
	}
	for from := 0; yield(out) && from < x.entries.n; from += tablePage {
		out = append(out[:0], journalEntries)
		var last entry
		for i := from; i < min(from+tablePage, x.entries.n); i++ {
			if e := *x.entries.at(i); e.sender != 0 {
				out, last = appendNumbers(out, e.id-last.id, uint64(e.sender^last.sender), uint64(e.size)), e
			}
		}
	}
}

// recovery is what the journal's items have said so far.
type recovery struct {
	index   *index // the last that was stored whole
	deleted []uint64
	partial *index // one that is being read, or that a crash cut short
	entries uint64 // how many it is to have
}

func (r *recovery) read(item []byte) error {
	in := numbers{rest: item}
	switch in.next() {
	case journalDeletes:
		r.deleted = append(r.deleted, decodeDeletes(in.rest)...)
	case journalIndex:
		x := newIndex()
		r.partial, r.entries, x.end = x, in.next(), in.mark()
		for range in.length() {
			x.extents = append(x.extents, extent{queue.Span{From: in.mark(), To: in.mark()}, in.next(), in.next()})
		}
		for len(in.rest) > 0 {
			id := in.next()
			x.moved[id] = in.next()
		}
	case journalEntries:
		for last := (entry{}); r.partial != nil && len(in.rest) > 0; {
			last = entry{last.id + in.next(), last.sender ^ uint32(in.next()), uint32(in.next())}
			r.partial.entries.push(last)
			in.bad = in.bad || last.sender == 0
		}
	default:
		in.bad = true
	}
	if in.bad {
		return fmt.Errorf("the inbox's journal: %w; if a newer release of Bulkhub wrote it, run that one", queue.ErrMalformed)
	}
	if r.partial != nil && uint64(r.partial.count()) == r.entries {
		// Earlier deletes still count: a keeper that has lost its lease may append an index that lacks them.
		r.index, r.partial = r.partial, nil
	}
	return nil
}

// readJournal returns the last index that was stored, or an empty one, and the ids to delete from it.
func readJournal(journal queue.Log) (*index, []uint64, error) {
	r := recovery{index: newIndex()}
	for it, err := range queue.Items(journal, 0) {
		if err == nil {
			err = r.read(it.Data)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return r.index, r.deleted, nil
}

func journalDelete(journal queue.Log, ids []uint64) error {
	_, err := journal.Append([]*queue.Block{blockOf(queue.Item{Data: encodeDeletes(ids)})}).Wait()
	return err
}
