package cluster

import "fmt"

// fetcher reads a run of records from NATS, from the first that ends after an item.
type fetcher struct {
	log  *log
	item uint64

	start      place  // where reading began
	next       uint64 // the number to read from
	fromLeader bool
	parts      assembler
	reached    uint64   // the furthest end of the records so far
	furthest   labelled // the record that ends there, if it was read

	found []record
	ended bool // the record after found does not continue it
}

// fetch returns one or more records, from the first that ends after an item.
func (l *log) fetch(item uint64) ([]record, error) {
	f := fetcher{log: l, item: item}
	nearest, _ := l.bracket(item)
	f.restartAt(nearest)
	for searched := false; !f.done(); {
		last, err := f.readBatch()
		if err != nil {
			return nil, err
		}
		if len(f.found) > 0 || searched || last.end.Items >= item {
			continue
		}
		// The item is far from the nearest place that the index has.
		start, err := l.seek(item)
		if err != nil {
			return nil, err
		}
		f.restartAt(start)
		searched = true
	}
	l.keepReadAhead(f.found)
	return f.found, nil
}

func (f *fetcher) restartAt(p place) {
	f.start, f.next, f.parts = p, p.seq, assembler{}
	f.reached, f.furthest = p.item, labelled{}
}

func (f *fetcher) done() bool {
	if len(f.found) == 0 {
		return false
	}
	// The next fetch starts where the index says. Any message before that is read now, as it could be an overlap.
	following, _ := f.log.bracket(f.reached)
	return f.ended || following.seq <= f.next
}

// readBatch takes some more messages, and returns the label of the last one that it looked at.
func (f *fetcher) readBatch() (last labelled, _ error) {
	batch, err := f.log.read(f.next, 256, f.fromLeader)
	if err != nil {
		return last, err
	}
	for _, m := range batch {
		r, err := f.parts.add(m)
		if err != nil {
			return last, err
		}
		last, f.next = r.labelled, m.seq+1
		if r.isLastPart() && !f.take(r) {
			break
		}
	}
	return last, nil
}

// take adds a record to found if it belongs there, and reports whether to go on with the batch.
func (f *fetcher) take(r record) bool {
	overlaps := r.hasItems() && r.at.Items < f.reached
	if overlaps {
		f.log.reportOverlap(f.furthest, r.labelled)
	}
	addsNothing := r.end.Items <= f.item || overlaps && r.end.Items <= f.reached
	if r.end.Items > f.reached {
		f.reached, f.furthest = r.end.Items, r.labelled
	}
	if addsNothing {
		return true
	}
	damaged := r.hasItems() && len(r.blocks) == 0
	if len(f.found) > 0 && (damaged || r.at != f.found[len(f.found)-1].end) {
		f.ended = true
		return false
	}
	// Items that are missing are given up as damage, so only the leader's word will do.
	if len(f.found) == 0 && !f.fromLeader && (damaged || r.at.Items > f.item) {
		f.fromLeader = true
		f.restartAt(f.start)
		return false
	}
	f.found = append(f.found, r)
	return true
}

// read returns some of the log's messages from a number on, and expects there to be one.
func (l *log) read(seq uint64, n int, fromLeader bool) ([]message, error) {
	s := l.logs.data
	batch, err := s.read(s.subject(l.name), seq, n, fromLeader)
	if err == nil && len(batch) == 0 {
		err = fmt.Errorf("the end of %s is missing from the stream %s; "+
			"if that was purged or restored, restart every node", l.name, s.config.Name)
	}
	return batch, err
}
