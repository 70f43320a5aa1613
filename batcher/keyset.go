package batcher

import "hash/maphash"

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

func (s *keySet) add(key []byte) {
	hash := maphash.Bytes(s.seed, key)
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

func (s *keySet) mayHave(key []byte) bool {
	hash := maphash.Bytes(s.seed, key)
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
