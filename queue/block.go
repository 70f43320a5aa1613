package queue

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"
)

const (
	// blockTarget is the data that one block holds, unless one item is larger.
	// It bounds what a damaged byte costs and what a read holds in memory.
	blockTarget = 256 << 10
	// itemOverhead is charged against blockTarget for each item, so that tiny ones are bounded too.
	itemOverhead = 16
	// fewItems is the most items that a block keeps in decoded form.
	fewItems = 16
	// compressFrom is the size under which compression gains too little.
	compressFrom = 1 << 10
	// maxFraming is more than a block ever holds beside its items' data: a
	// block ends once it has blockTarget bytes, and a Meta is at most the size of a request's head.
	maxFraming = 64 << 20
)

// The first byte of a payload says how the rest is packed.
const (
	packedPlain = iota
	packedS2
)

// The flags on an item say in what it differs from the item before.
const (
	newPrefix = 1 << iota
	newStep
	newTime
	newKind
	newMeta
)

// Block is a run of items, encoded once for every log that it is appended to.
// It does not change once it is appended.
//
// Unpacked, it is the items' data back to back, then a table with a row for
// each: its length shifted left by one, with the low bit set if a byte of flags
// and the flagged fields follow. Listing the items thus touches none of their data.
type Block struct {
	// Amount is the number of items and the bytes of their data.
	Amount Mark
	// Payload is what a Log stores.
	Payload []byte
	// Period holds the items' arrival times. It is zero if they are not known.
	Period Period

	compressOnce sync.Once
	compressed   *Block                 // what Compressed returns
	original     *Block                 // the block that this one was compressed from, if that is in memory
	decoded      atomic.Pointer[[]Item] // its items, placed from 0, once several backlogs have asked
	cachedBy     atomic.Int32           // how many caches hold the block
}

// Encode packs items into blocks, copying their data. It does not compress them.
func Encode(items []Item) []*Block {
	var blocks []*Block
	for len(items) > 0 {
		b := encodeBlock(items)
		blocks = append(blocks, b)
		items = items[b.Amount.Items:]
	}
	return blocks
}

// JoinSmall replaces the last blocks with one, if they are many and small. A list that grows by a
// few items at a time would otherwise take more memory for its blocks than for their items.
func JoinSmall(blocks []*Block) []*Block {
	const many = 16
	isLarge := func(b *Block) bool { return len(b.Payload)+int(b.Amount.Items)*itemOverhead > blockTarget/many }
	first := len(blocks) - many
	if first < 0 || slices.ContainsFunc(blocks[first:], isLarge) {
		return blocks
	}
	pooled := itemLists.Get().(*[]Item)
	defer itemLists.Put(pooled)
	items := (*pooled)[:0]
	for _, b := range blocks[first:] {
		var err error
		items, err = Stored{Block: b}.decode(items)
		if err != nil {
			return blocks
		}
	}
	joined := Encode(items)
	clear(items)
	*pooled = items
	return slices.Replace(blocks, first, len(blocks), joined...)
}

// encodeBlock encodes as many of the first items as fit, and at least one.
func encodeBlock(items []Item) *Block {
	buf := scratch.Get().(*[]byte)
	defer scratch.Put(buf)
	table, amount := appendTable((*buf)[:0], items)

	// Join, unlike make, does not zero the memory first.
	pooled := partLists.Get().(*[][]byte)
	parts := append((*pooled)[:0], plainMark)
	period := Period{items[0].Time, items[0].Time}
	for i := range items[:amount.Items] {
		parts = append(parts, items[i].Data)
		period = period.Join(Period{items[i].Time, items[i].Time})
	}
	parts = append(parts, table)
	out := bytes.Join(parts, nil)
	clear(parts)
	*pooled = parts
	partLists.Put(pooled)

	*buf = table
	return &Block{Amount: amount, Payload: out, Period: period}
}

var (
	plainMark = []byte{packedPlain}
	partLists = sync.Pool{New: func() any { return new([][]byte) }}
	itemLists = sync.Pool{New: func() any { return new([]Item) }}
	scratch   = sync.Pool{New: func() any { return new([]byte) }}
)

// appendTable appends rows until the block is full, and returns the amount that they describe.
func appendTable(table []byte, items []Item) ([]byte, Mark) {
	var (
		amount Mark
		last   = &Item{}
		step   uint64
	)
	for i := range items {
		it := &items[i]
		if i > 0 && int(amount.Bytes)+len(it.Data)+max(len(table), i*itemOverhead) > blockTarget {
			break
		}
		flags := flag(it.ID.Prefix != last.ID.Prefix, newPrefix) |
			flag(it.ID.N-last.ID.N != step, newStep) |
			flag(it.Time != last.Time, newTime) |
			flag(it.Kind != last.Kind, newKind) |
			flag(it.Meta != last.Meta, newMeta)
		step = it.ID.N - last.ID.N
		table = binary.AppendUvarint(table, uint64(len(it.Data))<<1|uint64(flag(flags != 0, 1)))
		if flags != 0 {
			table = appendChanges(append(table, flags), flags, it, step, it.Time-last.Time)
		}
		amount = amount.Add(Mark{1, uint64(len(it.Data))})
		last = it
	}
	return table, amount
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendChanges(out []byte, flags byte, it *Item, step uint64, elapsed int64) []byte {
	if flags&newPrefix != 0 {
		out = append(out, it.ID.Prefix[:]...)
	}
	if flags&newStep != 0 {
		out = binary.AppendUvarint(out, step)
	}
	if flags&newTime != 0 {
		out = binary.AppendUvarint(out, uint64(elapsed))
	}
	if flags&newKind != 0 {
		out = append(out, byte(it.Kind))
	}
	if flags&newMeta != 0 {
		out = appendMeta(out, it.Meta)
	}
	return out
}

// Compressed returns the block in its smallest form, which may be the block itself.
// The work is done once, however many logs ask.
func (b *Block) Compressed() *Block {
	b.compressOnce.Do(func() {
		b.compressed = b
		if payload := b.compress(); payload != nil {
			b.compressed = &Block{Amount: b.Amount, Payload: payload, Period: b.Period, original: b}
		}
	})
	return b.compressed
}

// Shrink replaces blocks with compressed ones that, unlike those of Compressed, do not keep the plain form in memory.
// It leaves a block of one large item alone, since compressing that takes more memory than it saves.
func Shrink(blocks []*Block) {
	for i, b := range blocks {
		if b.Amount.Bytes > blockTarget {
			continue
		}
		if payload := b.compress(); payload != nil {
			blocks[i] = &Block{Amount: b.Amount, Payload: payload, Period: b.Period}
		}
	}
}

// compress returns nil if the payload cannot be made smaller.
func (b *Block) compress() []byte {
	if len(b.Payload) < compressFrom || !b.isPlain() {
		return nil
	}
	buf := scratch.Get().(*[]byte)
	defer scratch.Put(buf)
	room := slices.Grow((*buf)[:0], 1+s2.MaxEncodedLen(len(b.Payload)))
	if cap(room) <= 8*blockTarget {
		*buf = room
	}
	room = append(room, packedS2)
	n := 1 + len(s2.Encode(room[1:cap(room)], b.Payload[1:]))
	if n >= len(b.Payload) {
		return nil
	}
	return bytes.Clone(room[:n])
}

func (b *Block) isPlain() bool { return len(b.Payload) > 0 && b.Payload[0] == packedPlain }

// unpacked returns the block in its plain form, which may be the block itself.
func (b *Block) unpacked() (*Block, error) {
	switch {
	case b.isPlain():
		return b, nil
	case b.original != nil:
		return b.original, nil
	case len(b.Payload) == 0 || b.Payload[0] != packedS2:
		return nil, ErrMalformed
	}
	// The length is checked before room is made for it.
	n, err := s2.DecodedLen(b.Payload[1:])
	if err != nil || uint64(n) > b.Amount.Bytes+maxFraming {
		return nil, ErrMalformed
	}
	plain := make([]byte, 1+n)
	plain[0] = packedPlain
	if _, err := s2.Decode(plain[1:], b.Payload[1:]); err != nil {
		return nil, ErrMalformed
	}
	return &Block{Amount: b.Amount, Payload: plain, Period: b.Period}, nil
}

// AppendItems appends the block's items to dst. Their data stays valid for as long as it is used.
func (s Stored) AppendItems(dst []Item) ([]Item, error) {
	if s.Amount.Items > fewItems || s.cachedBy.Load() < 2 {
		return s.decode(dst)
	}
	// A small block that many backlogs read is decoded once, and they share its items' Meta.
	items := s.decoded.Load()
	if items == nil {
		decoded, err := Stored{Block: s.Block}.decode(make([]Item, 0, s.Amount.Items))
		if err != nil {
			return dst, err
		}
		items = &decoded
		s.decoded.Store(items)
	}
	for _, it := range *items {
		it.At = it.At.Add(s.At)
		dst = append(dst, it)
	}
	return dst, nil
}

func (s Stored) decode(dst []Item) ([]Item, error) {
	plain, err := s.unpacked()
	if err != nil {
		return dst, err
	}
	in := Decoder{Rest: plain.Payload[1:]}
	data := Decoder{Rest: in.Take(s.Amount.Bytes)}
	var (
		it   = Item{At: s.At}
		step uint64
		// Each row takes a byte at least, which bounds what a wrong amount can ask for.
		out = slices.Grow(dst, int(min(s.Amount.Items, uint64(len(in.Rest)))))
	)
	for len(in.Rest) > 0 && data.Err == nil {
		head := in.Uvarint()
		if head&1 != 0 {
			in.changes(&it, &step)
		}
		it.ID.N += step
		it.Data = data.Take(head >> 1)
		out = append(out, it)
		it.At = it.End()
	}
	if in.Err != nil || data.Err != nil || it.At != s.End() {
		return dst, ErrMalformed
	}
	return out, nil
}

func (d *Decoder) changes(it *Item, step *uint64) {
	flags := d.Byte()
	if flags&newPrefix != 0 {
		copy(it.ID.Prefix[:], d.Take(uint64(len(it.ID.Prefix))))
	}
	if flags&newStep != 0 {
		*step = d.Uvarint()
	}
	if flags&newTime != 0 {
		it.Time += int64(d.Uvarint())
	}
	if flags&newKind != 0 {
		it.Kind = Kind(d.Byte())
	}
	if flags&newMeta != 0 {
		it.Meta = d.meta()
	}
}
