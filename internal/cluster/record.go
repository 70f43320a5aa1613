package cluster

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhub/bulkhub/queue"
)

// headerPlace holds a label, so that news, which has no data, says where a log ends.
const headerPlace = "Bulkhub-Place"

// A record is the blocks of one or more appends. It is one message, or if it is
// too large several in a row, of which only the last moves the log's end. A
// record with no blocks keeps a log's numbering once all others are deleted.

// label says where a message stands in its log.
type label struct {
	at, end queue.Mark
	// The bytes of all the log's records up to at and to end, deleted or not.
	storedAt, storedEnd uint64
	// begin is above the number of any earlier record's message, and at most that of this record's first.
	begin uint64
	// The message is number part of parts, from 1.
	part, parts uint64
	// more is 1 if its writer is in the middle of an append, and should be left to finish it.
	more uint64
	// arrivals covers the items up to end.
	arrivals arrivals
}

// positions lists the numbers that start the header, in their order. The arrival totals follow them.
func (b *label) positions() [10]*uint64 {
	return [...]*uint64{
		&b.at.Items, &b.at.Bytes, &b.end.Items, &b.end.Bytes, &b.storedAt, &b.storedEnd,
		&b.begin, &b.part, &b.parts, &b.more,
	}
}

func (b label) String() string {
	text := make([]byte, 0, 128)
	for _, n := range b.positions() {
		text = append(strconv.AppendUint(text, *n, 10), ' ')
	}
	text = append(strconv.AppendInt(text, b.arrivals.latest, 10), ' ')
	return string(strconv.AppendInt(text, b.arrivals.lag, 10))
}

// parse reads what String wrote, or the header of format 1, which ends after the positions.
func (b *label) parse(text string) bool {
	sound := true
	next := func() uint64 {
		var field string
		field, text, _ = strings.Cut(text, " ")
		n, err := strconv.ParseUint(field, 10, 64)
		sound = sound && err == nil
		return n
	}
	for _, n := range b.positions() {
		*n = next()
	}
	if text != "" {
		b.arrivals = arrivals{latest: int64(next()), lag: int64(next()), known: true}
	}
	return sound
}

func (b label) isLastPart() bool { return b.part >= b.parts }

// hasItems is false for an empty record, and for every message of a record but its last.
func (b label) hasItems() bool { return b.end.Items > b.at.Items }

// labelled is a message's label and its number in the stream.
type labelled struct {
	label
	seq uint64
}

func labelOf(m message) (labelled, error) {
	b := labelled{seq: m.seq}
	if !b.parse(m.header.Get(headerPlace)) {
		return b, fmt.Errorf("message %d of the log %s is not Bulkhub's; delete it with `nats stream rmm`: %w",
			m.seq, m.name, queue.ErrMalformed)
	}
	return b, nil
}

// place says that the records from an item on are in the messages from a number on.
type place struct{ item, seq, stored uint64 }

func (b labelled) start() place { return place{b.at.Items, b.begin, b.storedAt} }

func (b labelled) after() place {
	if !b.isLastPart() {
		return b.start()
	}
	return place{b.end.Items, b.seq + 1, b.storedEnd}
}

// record is one that was read.
type record struct {
	labelled // of its last message
	seqs     []uint64
	blocks   []queue.Stored
}

// assembler joins a log's messages, given in order, into records.
type assembler struct {
	seqs []uint64
	data []byte
}

// add returns a record with the message's label. It has blocks if the message is its last and no part was missing.
func (a *assembler) add(m message) (record, error) {
	b, err := labelOf(m)
	if err != nil {
		return record{}, err
	}
	if b.part == 1 {
		a.seqs, a.data = nil, m.data
	} else {
		a.data = append(a.data, m.data...)
	}
	a.seqs = append(a.seqs, m.seq)
	r := record{labelled: b, seqs: a.seqs}
	if !b.isLastPart() {
		return r, nil
	}
	if uint64(len(a.seqs)) == b.parts {
		r.blocks = decodeBlocks(a.data, b.at)
	}
	*a = assembler{}
	return r, nil
}

// blockFraming is at least what encodeBlocks adds to a payload.
const blockFraming = 16

func encodedSize(blocks []*queue.Block) (size int) {
	for _, b := range blocks {
		size += len(b.Payload) + blockFraming
	}
	return size
}

// encodeBlocks gives each block's items, bytes and payload length, then its payload.
func encodeBlocks(dst []byte, blocks []*queue.Block) []byte {
	for _, b := range blocks {
		dst = queue.AppendMark(dst, b.Amount)
		dst = queue.AppendSized(dst, b.Payload)
	}
	return dst
}

// decodeBlocks returns the blocks as far as they are sound.
func decodeBlocks(data []byte, at queue.Mark) (blocks []queue.Stored) {
	in := queue.Decoder{Rest: data}
	for len(in.Rest) > 0 {
		amount := in.Mark()
		payload := in.Sized()
		if in.Err != nil {
			break
		}
		blocks = append(blocks, queue.Stored{At: at, Block: &queue.Block{Amount: amount, Payload: payload}})
		at = at.Add(amount)
	}
	return blocks
}
