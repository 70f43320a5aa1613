package cluster

import (
	"slices"
	"sort"
)

// maxPlaces bounds a log's index. What it lacks is found by bisection.
const maxPlaces = 1024

// searchLocked returns how many places in the index are at or before an item.
func (l *log) searchLocked(item uint64) int {
	return sort.Search(len(l.index), func(i int) bool { return l.index[i].item > item })
}

// indexLocked adds a place to the index. A full index first loses every other place.
func (l *log) indexLocked(p place) {
	if len(l.index) >= maxPlaces {
		for i := range maxPlaces / 2 {
			l.index[i] = l.index[2*i]
		}
		l.index = l.index[:maxPlaces/2]
	}
	if i := l.searchLocked(p.item); i == 0 || l.index[i-1].item < p.item {
		l.index = slices.Insert(l.index, i, p)
	} else if l.index[i-1].seq < p.seq {
		l.index[i-1] = p
	}
}

// bracket returns the nearest known place at or before an item, and a message after which the item is not.
func (l *log) bracket(item uint64) (before place, last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, last := l.searchLocked(item), l.tail.seq
	if i > 0 {
		before = l.index[i-1]
	}
	if i < len(l.index) {
		last = min(last, l.index[i].seq)
	}
	return before, last
}

// seek returns where the record that holds an item starts, or would.
func (l *log) seek(item uint64) (place, error) {
	found, last := l.bracket(item)
	first := max(found.seq, 1)
	probe := first // The first probe is at the start, since that is where a cursor usually is.
	for found.item != item && first <= last {
		b, err := l.labelFrom(probe)
		switch {
		case err != nil:
			return found, err
		case b.at.Items > item:
			last = probe - 1
		case b.end.Items > item:
			found, first = b.start(), last+1
		default:
			found, first = b.after(), b.seq+1
		}
		probe = first + (last-first)/2
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.indexLocked(found)
	return found, nil
}

// labelFrom returns the label of the log's first message from a number on.
func (l *log) labelFrom(seq uint64) (labelled, error) {
	batch, err := l.read(seq, 1, false)
	if err != nil {
		return labelled{}, err
	}
	return labelOf(batch[0])
}
