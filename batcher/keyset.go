package batcher

import (
	"hash/maphash"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// exactKeys is how many keys a keySet holds exactly.
	exactKeys = 1 << 14
	// filterWords is the size of a queue's Bloom filters together: 8 MiB, which mistakes
	// about one key in a hundred when it holds five million.
	filterWords = 1 << 20
	// leastFilterWords is the smallest share that a subqueue gets.
	leastFilterWords = 1 << 14
)

// keySet is a set of ordering keys in bounded memory. It never misses a key that
// was added, but may claim one that was not: rarely while it is small, and more
// often once it has become a Bloom filter. Each set has a seed of its own, so the
// next one does not repeat this one's mistakes.
type keySet struct {
	seed   maphash.Seed
	hashes map[uint64]struct{} // nil once there is a filter
	filter []uint64
	words  int // the size that the filter will have
}

// newKeySet returns an empty set for one of so many subqueues.
func newKeySet(subqueues int) *keySet {
	words := max(leastFilterWords, filterWords/max(1, subqueues))
	return &keySet{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}, words: words}
}

func (s *keySet) isEmpty() bool { return s.filter == nil && len(s.hashes) == 0 }

func (s *keySet) isApproximate() bool { return s.filter != nil }

func (s *keySet) hash(key []byte) uint64 { return maphash.Bytes(s.seed, key) }

func (s *keySet) add(hash uint64) {
	if s.filter != nil {
		s.setBits(hash)
		return
	}
	s.hashes[hash] = struct{}{}
	if len(s.hashes) > exactKeys {
		s.filter = make([]uint64, s.words)
		for hash := range s.hashes {
			s.setBits(hash)
		}
		s.hashes = nil
	}
}

func (s *keySet) mayHave(hash uint64) bool {
	if s.filter == nil {
		_, found := s.hashes[hash]
		return found
	}
	word, bits := s.locate(hash)
	return *word&bits == bits
}

func (s *keySet) setBits(hash uint64) {
	word, bits := s.locate(hash)
	*word |= bits
}

// locate returns a hash's five bits. They are all in one word, so a look-up reads memory once.
func (s *keySet) locate(hash uint64) (word *uint64, bits uint64) {
	for range 5 {
		bits |= 1 << (hash % 64)
		hash /= 64
	}
	return &s.filter[hash%uint64(len(s.filter))], bits
}

// hashedKey is the hash of an item's key, and the item's index in its batch.
type hashedKey struct {
	index int
	hash  uint64
}

// hashKeys hashes the keys of the items that have one. A filter is larger than the processor's cache, and
// its look-ups take a fraction of the time if they follow each other with no other work between them.
func (d *dispatcher) hashKeys(set *keySet, items []queue.Item) (keys []hashedKey) {
	for i := range items {
		key, found := d.keyOf(&items[i])
		if !found {
			continue
		}
		if keys == nil {
			keys = make([]hashedKey, 0, len(items)-i)
		}
		keys = append(keys, hashedKey{i, set.hash(key)})
	}
	return keys
}

// addKeys adds the items' keys to a set, and reports whether any has one.
func (d *dispatcher) addKeys(set *keySet, items []queue.Item) (added bool) {
	keys := d.hashKeys(set, items)
	for _, key := range keys {
		set.add(key.hash)
	}
	return len(keys) > 0
}

// isFree reports whether an item's key is surely not in a set.
func (d *dispatcher) isFree(item *queue.Item, set *keySet) bool {
	key, found := d.keyOf(item)
	return !found || !set.mayHave(set.hash(key))
}

// partitionFree keeps the items that are free in the slice that it is given, and returns the others in a new one.
func (d *dispatcher) partitionFree(items []queue.Item, set *keySet) (free, others []queue.Item) {
	var claimed []int
	for _, key := range d.hashKeys(set, items) {
		if set.mayHave(key.hash) {
			claimed = append(claimed, key.index)
		}
	}
	if claimed == nil {
		return items, nil
	}
	return partition(items, func(item *queue.Item) bool {
		isClaimed := len(claimed) > 0 && item == &items[claimed[0]]
		if isClaimed {
			claimed = claimed[1:]
		}
		return !isClaimed
	})
}
