package store

import (
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/bulkhub/bulkhub/queue"
)

// The log of changes holds a snapshot of the index, and the changes since. Each
// item is one of these bytes, which are part of the disk format, and then varints.
const (
	// changeRemove has ids, each as its distance from the one before.
	changeRemove = iota + 1
	// snapshotStart has the number of entries, the index's end, its extents and the moved
	// records. The snapshot replaces any earlier one once all its entries have followed.
	snapshotStart
	// snapshotFormat1 is snapshotWaiting as disk format 1 wrote it, with no times.
	snapshotFormat1
	// changeRetain has the time of a deletion, and changeClaim the end of a claim. Then they have ids.
	changeRetain
	changeClaim
	// snapshotWaiting and snapshotRetained have an id, a sender, a size and a time for each
	// entry. The id is a distance, and the sender and the time are XORed with the ones before.
	snapshotWaiting
	snapshotRetained
)

// entriesPerItem bounds a snapshot's items. In one piece, a large index would take several times its size to store.
const entriesPerItem = 1 << 14

// change is a deletion or a claim.
type change struct {
	kind byte
	time int64
	ids  []uint64
}

func (c change) encode() []byte {
	out := []byte{c.kind}
	if c.kind != changeRemove {
		out = appendNumbers(out, uint64(c.time))
	}
	var last uint64
	for _, id := range c.ids {
		out = appendNumbers(out, id-last)
		last = id
	}
	return out
}

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// snapshot yields the items that store the index. Each is valid until the next.
func (x *index) snapshot() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		out := appendNumbers([]byte{snapshotStart}, uint64(x.count()), x.end.Items, x.end.Bytes, uint64(len(x.extents)))
		for _, e := range x.extents {
			out = appendNumbers(out, e.From.Items, e.From.Bytes, e.To.Items, e.To.Bytes, e.size, e.live)
		}
		for id, position := range x.moved {
			out = appendNumbers(out, id, position)
		}
		if yield(out) && x.waiting.snapshot(snapshotWaiting, yield) {
			x.retained.snapshot(snapshotRetained, yield)
		}
	}
}

// snapshot returns false if yield did.
func (t *table) snapshot(kind byte, yield func([]byte) bool) bool {
	out, last, written := []byte{kind}, entry{}, 0
	for e := range t.from(0) {
		out = appendNumbers(out, e.id-last.id, uint64(e.sender^last.sender), uint64(e.size), uint64(e.time^last.time))
		last = e
		written++
		if written%entriesPerItem != 0 && written < t.count {
			continue
		}
		if !yield(out) {
			return false
		}
		out, last = out[:1], entry{}
	}
	return true
}

// history is what the log of changes has said so far.
type history struct {
	// index is the last whole snapshot.
	index *index
	// changes includes those from before it. Making them again does no harm,
	// and in format 1 a holder that had lost its lease could store a snapshot that lacked them.
	changes []change

	// partial is a snapshot that is being read, or that a crash cut short. It is to have wantEntries.
	partial     *index
	wantEntries uint64
}

func readHistory(log queue.Log) (history, error) {
	h := history{index: newIndex()}
	for it, err := range queue.Items(log, 0) {
		if err != nil {
			return h, err
		}
		if err := h.read(it.Data); err != nil {
			return h, err
		}
	}
	return h, nil
}

func (h *history) read(item []byte) error {
	in := &queue.Decoder{Rest: item}
	switch kind := in.Uvarint(); kind {
	case changeRemove, changeRetain, changeClaim:
		h.readChange(in, byte(kind))
	case snapshotStart:
		h.readSnapshotStart(in)
	case snapshotFormat1, snapshotWaiting, snapshotRetained:
		h.readEntries(in, byte(kind))
	default:
		in.Fail()
	}
	if in.Err != nil {
		return fmt.Errorf("the inbox's log of changes: %w; if a newer release of Bulkhub wrote it, run that one", in.Err)
	}
	if h.partial != nil && uint64(h.partial.count()) == h.wantEntries {
		h.index, h.partial = h.partial, nil
	}
	return nil
}

func (h *history) readChange(in *queue.Decoder, kind byte) {
	c := change{kind: kind}
	if kind != changeRemove {
		c.time = int64(in.Uvarint())
	}
	var id uint64
	for len(in.Rest) > 0 {
		id += in.Uvarint()
		c.ids = append(c.ids, id)
	}
	h.changes = append(h.changes, c)
}

func (h *history) readSnapshotStart(in *queue.Decoder) {
	x := newIndex()
	h.partial = x
	h.wantEntries = in.Uvarint()
	x.end = in.Mark()
	for left := in.Uvarint(); left > 0 && in.Err == nil; left-- {
		span := queue.Span{From: in.Mark(), To: in.Mark()}
		x.extents = append(x.extents, extent{Span: span, size: in.Uvarint(), live: in.Uvarint()})
	}
	for len(in.Rest) > 0 {
		id := in.Uvarint()
		x.moved[id] = in.Uvarint()
	}
}

func (h *history) readEntries(in *queue.Decoder, kind byte) {
	if h.partial == nil {
		return
	}
	t := h.partial.table(kind == snapshotRetained)
	var e entry
	for len(in.Rest) > 0 {
		e.id += in.Uvarint()
		e.sender ^= uint32(in.Uvarint())
		e.size = uint32(in.Uvarint())
		if kind != snapshotFormat1 {
			e.time ^= int64(in.Uvarint())
		}
		t.put(e)
	}
}
