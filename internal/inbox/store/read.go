package store

import (
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// readAhead is how many unwanted records are cheaper to read through than to seek past.
	readAhead = 64
	// runBytes and runRecords bound the records that are read in one pass, by their stored size and their number.
	runBytes   = 256 << 10
	runRecords = 512
)

// read gives use the records at the locations, in their order, until it returns false
// or a record is not at its location. It returns the sorted ids of the missing
// records that it has met.
func (s *Store) read(want []location, use func(Record) bool) (missing []uint64, _ error) {
	for len(want) > 0 {
		run := want[:runLength(want)]
		records, err := s.readRun(run)
		if err != nil {
			return nil, err
		}
		want = want[len(records):]
		for i, r := range records {
			if r.Meta == nil {
				missing = append(missing, run[i].ID)
			} else if len(missing) == 0 && !use(r) {
				return nil, nil
			}
		}
		if len(missing) > 0 {
			break
		}
	}
	slices.Sort(missing)
	return missing, nil
}

// runLength returns how many of the first locations to read in one pass over the
// log: those that lie close together, in either direction, and are small enough to hold.
func runLength(want []location) int {
	size := uint64(want[0].Size)
	for i := 1; i < len(want); i++ {
		size += uint64(want[i].Size)
		distance := max(want[i].Position, want[i-1].Position) - min(want[i].Position, want[i-1].Position)
		if distance > readAhead || size > runBytes || i == runRecords {
			return i
		}
	}
	return len(want)
}

// readRun returns a Record for each location, which is zero where the record is not
// there. If they unpack to more than pageBytes, it returns only the first of them.
func (s *Store) readRun(run []location) ([]Record, error) {
	slots := make(map[uint64]int, len(run)) // by position
	first, last := run[0].Position, run[0].Position
	for i, at := range run {
		slots[at.Position] = i
		first, last = min(first, at.Position), max(last, at.Position)
	}
	records := make([]Record, len(run))
	size := 0
	wanted := func(position uint64) bool {
		_, ok := slots[position]
		return ok && size <= pageBytes
	}
	err := s.scan(first, last+1, wanted, func(r Record) {
		i := slots[r.At.Items]
		if r.Number == run[i].ID {
			r.ClaimedUntil, r.Deleted = timeOf(run[i].ClaimedUntil), timeOf(run[i].Deleted)
			records[i] = r
			size += r.size()
		}
	})
	if err == nil && size > pageBytes && len(run) > 1 {
		return s.readRun(run[:len(run)/2])
	}
	return records, err
}

// scan gives see the wanted records from one position up to another. What cannot be decoded is left out.
func (s *Store) scan(from, to uint64, wanted func(position uint64) bool, see func(Record)) error {
	var items []queue.Item
	for block, err := range s.records.Scan(from) {
		if err != nil {
			return err
		}
		items = items[:0]
		if block.Amount.Items > 1 || wanted(block.At.Items) {
			items, _ = block.AppendItems(items)
		}
		for _, it := range items {
			if from <= it.At.Items && it.At.Items < to && wanted(it.At.Items) {
				see(recordOf(it))
			}
		}
		if block.End().Items >= to {
			break
		}
	}
	return nil
}
