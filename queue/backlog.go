package queue

import (
	"context"
	"errors"
	"sync"
)

// Backlog is a log as the holder of its lease sees it: the items that wait, to
// be peeked at and then settled. Reading never consumes. It is safe for concurrent use.
type Backlog struct {
	log    Log
	events BacklogEvents
	recent recent // what was appended
	ahead  recent // what was read for the next Peek

	readMu  sync.Mutex // taken before mu
	current []Item     // the block that the last Peek ended in

	mu      sync.Mutex
	cursor  *Cursor
	unsaved bool // the last SetMode failed
}

// BacklogEvents are what a Backlog reports. Either may be nil.
type BacklogEvents struct {
	// Appended is called when there are new items. It must be quick.
	Appended func()
	// Damaged is told of items that cannot be read, and are settled for that.
	Damaged func(lost Mark)
}

// OpenBacklog watches a log until Close.
func OpenBacklog(log Log, events BacklogEvents) (*Backlog, error) {
	cursor, err := log.Cursor()
	if err != nil {
		return nil, err
	}
	b := &Backlog{log: log, events: events, cursor: cursor}
	log.Watch(func(added []Stored) {
		b.recent.add(added)
		if events.Appended != nil {
			events.Appended()
		}
	})
	return b, nil
}

// Close stops watching the log, which stays open.
func (b *Backlog) Close() {
	b.log.Watch(nil)
	b.Cache(false)
}

// Cache says whether a reader is keeping up. While it is, new blocks stay in
// memory, within a budget, and are not read back, and old ones are read ahead.
// It is off at first.
func (b *Backlog) Cache(on bool) {
	b.ahead.enable(on)
	if b.recent.enable(on) && !on {
		b.readMu.Lock()
		defer b.readMu.Unlock()
		b.current = nil
	}
}

// End is the place after the last durable item.
func (b *Backlog) End() Mark { return b.log.End() }

// Waiting is the amount that is not settled.
func (b *Backlog) Waiting() Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.End().Sub(b.cursor.Settled())
}

// Mode returns the mode that SetMode stored.
func (b *Backlog) Mode() Mode {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cursor.Mode
}

// SetMode stores a mode durably. After an error it holds until a restart.
func (b *Backlog) SetMode(m Mode) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cursor.Mode == m && !b.unsaved {
		return nil
	}
	b.cursor.Mode = m
	err := b.log.SaveCursor(b.cursor, true)
	b.unsaved = err != nil
	return err
}

// Spans returns the parts of a log that items, in its order, take up.
func Spans(items []Item) []Span {
	var spans []Span
	for start, i := 0, 1; i <= len(items); i++ {
		if i == len(items) || items[i].At.Items != items[i-1].At.Items+1 {
			spans = append(spans, Span{items[start].At, items[i-1].End()})
			start = i
		}
	}
	return spans
}

// Settle marks spans as done with, and returns the amount that was not so
// before. After an error they are settled until a restart. With sync they are
// settled durably; without, a crash may bring them back.
func (b *Backlog) Settle(spans []Span, sync bool) (Mark, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var added Mark
	for _, s := range spans {
		added = added.Add(b.cursor.Settle(s))
	}
	b.recent.dropSettled(b.cursor)
	b.ahead.dropSettled(b.cursor)
	return added, b.log.SaveCursor(b.cursor, sync)
}

// Move appends items to other logs of the back end, and settles the spans that they had in this
// one. On one machine that is a single durable step, which may use the reserved room. Elsewhere a
// crash may leave the items in both places. It returns the amount that it settled.
func (b *Backlog) Move(backend Backend, spans []Span, appends ...Append) (Mark, error) {
	write := Write{Appends: appends, Reserved: true, Source: b.log, Settled: spans}
	if _, err := Submit(backend, write).Wait(); err != nil {
		return Mark{}, err
	}
	return b.Settle(spans, false)
}

// Read is Peek for a batch that is about to be sent, under the memory budget.
func (b *Backlog) Read(_ context.Context, dst []Item, from, limit Mark) (items []Item, release func(), err error) {
	items, err = b.Peek(dst, from, limit)
	return items, func() {}, err
}

// Peek appends the first waiting items at or after from to dst[:0]: as many as
// fit in limit, but at least one if any waits.
func (b *Backlog) Peek(dst []Item, from, limit Mark) ([]Item, error) {
	b.readMu.Lock()
	p := peek{Backlog: b, items: dst[:0], room: limit, end: b.log.End()}
	p.advance(from)
	var err error
	behind := false
	for err == nil && !p.done() {
		if n := len(b.current); n > 0 && b.current[0].At.Items <= p.at.Items && p.at.Items <= b.current[n-1].At.Items {
			p.take()
		} else if block, ok := b.recent.find(p.at.Items); ok {
			p.decode(block)
		} else if block, ok := b.ahead.find(p.at.Items); ok {
			p.decode(block)
			behind = true
		} else {
			err, behind = p.scan(), true
		}
	}
	if !b.recent.enabled() {
		b.current = nil
	}
	// The next Peek waits for the lock, so as not to read the same blocks again.
	if n, taken := len(b.current), limit.Bytes-p.room.Bytes; behind && n > 0 && taken >= blockTarget {
		go func(from uint64) {
			defer b.readMu.Unlock()
			b.readAhead(from, taken)
		}(b.current[n-1].End().Items)
	} else {
		b.readMu.Unlock()
	}
	return p.items, err
}

// readAhead unpacks the next batch of a backlog while this one is being sent.
// It leaves errors and damage for that batch's Peek to meet.
func (b *Backlog) readAhead(from, bytes uint64) {
	for block, err := range b.log.Scan(max(from, b.ahead.end())) {
		if _, cached := b.recent.find(block.At.Items); err != nil || cached {
			return
		}
		plain, err := block.unpack()
		if err != nil {
			return
		}
		block.Block = &Block{Amount: block.Amount, plain: plain}
		if b.ahead.add([]Stored{block}) == 0 || block.Amount.Bytes >= bytes {
			return
		}
		bytes -= block.Amount.Bytes
	}
}

// peek is one Peek in progress.
type peek struct {
	*Backlog
	items []Item
	room  Mark
	at    Mark   // the next waiting item
	until uint64 // the first settled item after it
	end   Mark
}

func (p *peek) done() bool { return p.room.Items == 0 || p.at.Items >= p.end.Items }

func (p *peek) advance(to Mark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at = p.cursor.Skip(to)
	p.until = p.cursor.spanAfter(p.at.Items).From.Items
}

// take moves items from the current block to the result.
func (p *peek) take() {
	for len(p.current) > 0 && !p.done() {
		first := p.current[0].At.Items
		if p.at.Items-first >= uint64(len(p.current)) {
			return
		}
		run := p.current[p.at.Items-first : min(uint64(len(p.current)), p.until-first)]
		run = run[:min(uint64(len(run)), p.room.Items)]
		for len(run) > 0 && run[len(run)-1].End().Bytes-run[0].At.Bytes > p.room.Bytes && len(run)+len(p.items) > 1 {
			run, p.room.Items = run[:len(run)-1], 0
		}
		if len(run) == 0 {
			return
		}
		end := run[len(run)-1].End()
		taken := end.Sub(run[0].At)
		if taken.Bytes > p.room.Bytes { // A first item that is too large goes alone.
			p.room.Items = 0
		}
		p.items, p.room = append(p.items, run...), p.room.Sub(taken)
		p.advance(end)
	}
}

func (p *peek) decode(block Stored) {
	var err error
	if p.current, err = block.AppendItems(p.current[:0]); errors.Is(err, ErrMalformed) {
		p.lose(block.End())
	}
}

// scan reads from the log until the rest is better had from memory or by a seek.
func (p *peek) scan() error {
	for block, err := range p.log.Scan(p.at.Items) {
		if err != nil {
			return err
		}
		if block.At.Items > p.at.Items {
			p.lose(block.At)
		}
		if block.End().Items <= p.at.Items {
			return nil
		}
		p.decode(block)
		p.take()
		if _, cached := p.recent.find(p.at.Items); cached || p.done() {
			return nil
		}
	}
	p.lose(p.end)
	return nil
}

// lose settles the unreadable items from the next one up to a place.
func (p *peek) lose(upTo Mark) {
	// If the cursor cannot be saved, they are found and counted again after a restart.
	lost, _ := p.Settle([]Span{{p.at, upTo}}, true)
	if lost.Items > 0 && p.events.Damaged != nil {
		p.events.Damaged(lost)
	}
	p.advance(p.at)
}
