package queue

import "errors"

// Peek appends the first waiting items at or after from to dst[:0]: as many as
// fit in limit, but at least one if any waits.
func (b *Backlog) Peek(dst []Item, from, limit Mark) ([]Item, error) {
	return b.peek(dst, from, limit, false)
}

// peek is Peek. If memory is short, it keeps nothing for the next call.
func (b *Backlog) peek(dst []Item, from, limit Mark, short bool) ([]Item, error) {
	b.readMu.Lock()
	p := peek{Backlog: b, items: dst[:0], room: limit, end: b.log.End()}
	p.seek(from)
	var err error
	for err == nil && !p.done() {
		err = p.step()
	}
	var next uint64 // the item after the last block that was read
	if n := len(b.current); n > 0 {
		next = b.current[n-1].End().Items
	}
	if short || !b.recent.enabled() || p.large {
		b.current = nil
	}
	taken := limit.Bytes - p.room.Bytes
	if p.behind && b.current != nil && next > 0 && taken >= blockTarget {
		// The next Peek waits for the lock, so as not to read the same blocks again.
		go func() {
			defer b.readMu.Unlock()
			b.readAhead(next, taken)
		}()
	} else {
		b.readMu.Unlock()
	}
	return p.items, err
}

// readAhead unpacks the next batch of a backlog while this one is being sent.
// It leaves errors and damage for that batch's Peek to meet.
func (b *Backlog) readAhead(from, bytes uint64) {
	for block, err := range b.log.Scan(max(from, b.ahead.end())) {
		if err != nil {
			return
		}
		if _, cached := b.recent.find(block.At.Items); cached {
			return
		}
		plain, err := block.unpacked()
		if err != nil || !b.ahead.add(Stored{block.At, plain}) || block.Amount.Bytes >= bytes {
			return
		}
		bytes -= block.Amount.Bytes
	}
}

// peek is one Peek in progress.
type peek struct {
	*Backlog
	items  []Item
	room   Mark
	at     Mark   // the next waiting item
	until  uint64 // the first settled item after it
	end    Mark
	behind bool // blocks had to be read from the log
	large  bool // the current block is too large to keep outside the budget
}

func (p *peek) done() bool { return p.room.Items == 0 || p.at.Items >= p.end.Items }

// step takes items from the current block, or else gets the next block from the nearest place.
func (p *peek) step() error {
	n := len(p.current)
	if n > 0 && p.current[0].At.Items <= p.at.Items && p.at.Items <= p.current[n-1].At.Items {
		p.take()
		return nil
	}
	if block, ok := p.recent.find(p.at.Items); ok {
		p.decode(block)
		return nil
	}
	p.behind = true
	if block, ok := p.ahead.find(p.at.Items); ok {
		p.decode(block)
		return nil
	}
	return p.scan()
}

// seek moves to the first waiting item at or after a place.
func (p *peek) seek(to Mark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at = p.cursor.Skip(to)
	p.until = p.cursor.spanAfter(p.at.Items).From.Items
}

// take moves items from the current block to the result.
func (p *peek) take() {
	for len(p.current) > 0 && !p.done() {
		run := p.nextRun()
		if len(run) == 0 {
			return
		}
		end := run[len(run)-1].End()
		taken := end.Sub(run[0].At)
		if taken.Bytes > p.room.Bytes { // A first item that is too large goes alone.
			p.room.Items = 0
		}
		p.items = append(p.items, run...)
		p.room = p.room.Sub(taken)
		p.at = end
		if end.Items >= p.until {
			p.seek(end)
		}
	}
}

// nextRun returns the current block's next items that wait, with none settled between them, and that fit.
func (p *peek) nextRun() []Item {
	first, count := p.current[0].At.Items, uint64(len(p.current))
	if p.at.Items-first >= count {
		return nil
	}
	run := p.current[p.at.Items-first : min(count, p.until-first)]
	run = run[:min(uint64(len(run)), p.room.Items)]
	for len(run) > 0 && len(run)+len(p.items) > 1 && run[len(run)-1].End().Bytes-run[0].At.Bytes > p.room.Bytes {
		run = run[:len(run)-1]
		p.room.Items = 0
	}
	return run
}

func (p *peek) decode(block Stored) {
	var err error
	previous := p.current
	p.current, err = block.AppendItems(previous[:0])
	if len(p.current) < len(previous) { // What is left over would keep its block in memory.
		clear(previous[len(p.current):])
	}
	p.large = block.Amount.Bytes > blockTarget
	if errors.Is(err, ErrMalformed) {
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
	// A Write that moves items settles them in the log before this Backlog is told. Those are not lost.
	if saved, err := p.log.Cursor(); err == nil {
		for saved.Skip(p.at) != p.at {
			p.seek(saved.Skip(p.at))
		}
	}
	if p.at.Items >= upTo.Items {
		return
	}
	// If the cursor cannot be saved, they are found and counted again after a restart.
	lost, _ := p.Settle([]Span{{p.at, upTo}}, true)
	if lost.Items > 0 && p.events.Damaged != nil {
		p.events.Damaged(lost)
	}
	p.seek(p.at)
}
