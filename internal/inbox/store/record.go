package store

import (
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// Record is a stored request. Data is its body, and Meta, which is never nil, has the rest.
type Record struct {
	queue.Item
	// Number is the id that users see: one more than the position at which the record was first stored.
	Number uint64
	// ClaimedUntil is set while a worker has the record, and Deleted if it is retained.
	ClaimedUntil, Deleted time.Time
}

func recordOf(it queue.Item) Record {
	it.Meta = currentMeta(it.Meta)
	r := Record{Item: it, Number: it.Meta.RecordID}
	if r.Number == 0 {
		r.Number = it.At.Items + 1
	}
	return r
}

// currentMeta reads a record of disk format 1. That had the sender, the path and
// the query as its tags, and in a record that was moved, the id as a fourth.
func currentMeta(m *queue.Meta) *queue.Meta {
	if m != nil && len(m.Tags) == 0 {
		return m
	}
	m = m.Clone()
	var tags [4]string
	copy(tags[:], m.Tags)
	m.Tags = nil
	m.Sender, m.Path, m.Query = tags[0], tags[1], tags[2]
	m.RecordID, _ = strconv.ParseUint(tags[3], 10, 64) // With no fourth tag it is 0.
	return m
}

// movable returns a copy that keeps the record's id at any position.
func (r Record) movable() queue.Item {
	r.Meta = r.Meta.Clone()
	r.Meta.RecordID = r.Number
	return r.Item
}

// size is about the bytes of the request.
func (r Record) size() int {
	size := len(r.Data) + len(r.Meta.Path) + len(r.Meta.Query)
	for name, values := range r.Meta.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}
