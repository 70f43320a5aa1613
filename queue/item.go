// Package queue is Bulkhub's storage model: items, the blocks that hold them,
// the cursors that say which are done with, and the Backend that keeps all
// three. Package queue/disk is the Backend for one machine. It knows no HTTP.
package queue

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"
)

// Item is one event. Its Data and Meta may be shared and must not be changed.
type Item struct {
	ID ID
	// Time is the arrival time in Unix nanoseconds.
	Time int64
	// At is the item's place in the log that it was read from.
	At   Mark
	Kind Kind
	Meta *Meta // nil for most items
	Data []byte
}

// Arrived returns the arrival time in UTC.
func (it *Item) Arrived() time.Time { return time.Unix(0, it.Time).UTC() }

// End is the place just after the item.
func (it *Item) End() Mark { return it.At.Add(Mark{1, uint64(len(it.Data))}) }

// Kind says what is known of an item's bytes. It is stored, so that a changed
// format or a move can never splice raw bytes into a JSON body.
type Kind uint8

// The kinds. Their numbers are part of the disk format.
const (
	// Raw is any bytes.
	Raw Kind = iota
	// JSON is one valid JSON value on one line, with no line end.
	JSON
	// Action is a _bulk action line and, unless it is a delete, "\n" and its
	// source line. It has no final line end.
	Action
)

// Mark is a place in a log, as the items and the bytes of data that came
// before it. The difference between two marks is an amount.
type Mark struct{ Items, Bytes uint64 }

// Add returns m + n.
func (m Mark) Add(n Mark) Mark { return Mark{m.Items + n.Items, m.Bytes + n.Bytes} }

// Sub returns m - n, stopping at zero.
func (m Mark) Sub(n Mark) Mark {
	return Mark{m.Items - min(m.Items, n.Items), m.Bytes - min(m.Bytes, n.Bytes)}
}

// ID names an event for ever. It is never a position in a log: positions
// repeat after a restore, and Elasticsearch would take the new event for a retry.
type ID struct {
	Prefix [12]byte
	N      uint64
}

var (
	idText    = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)
	idCounter atomic.Uint64
	idPrefix  = func() (p [12]byte) {
		_, _ = rand.Read(p[:]) // It never fails.
		return p
	}()
)

// NewIDs reserves n consecutive ids and returns the first.
func NewIDs(n int) ID { return ID{idPrefix, idCounter.Add(uint64(n)) - uint64(n)} }

// DerivedID returns the first of the ids that a hash of at least 16 bytes stands for.
func DerivedID(hash []byte) ID {
	return ID{[12]byte(hash), uint64(binary.BigEndian.Uint32(hash[12:])) << 32}
}

// Plus returns the id n places after id.
func (id ID) Plus(n int) ID { return ID{id.Prefix, id.N + uint64(n)} }

// Append appends the id as 32 lower-case letters and digits.
func (id ID) Append(dst []byte) []byte {
	var raw [20]byte
	copy(raw[:], id.Prefix[:])
	binary.BigEndian.PutUint64(raw[12:], id.N)
	return idText.AppendEncode(dst, raw[:])
}

func (id ID) String() string { return string(id.Append(nil)) }

// ParseID reads what String wrote.
func ParseID(s string) (ID, error) {
	raw, err := idText.DecodeString(s)
	if err != nil || len(raw) != 20 {
		return ID{}, fmt.Errorf("%q is not an event id: those have 32 lower-case letters and digits", s)
	}
	return ID{[12]byte(raw), binary.BigEndian.Uint64(raw[12:])}, nil
}

// Stamp gives the items consecutive ids, starting at first, and the present time.
func Stamp(items []Item, first ID) {
	now := time.Now().UnixNano()
	for i := range items {
		items[i].ID, items[i].Time = first.Plus(i), now
	}
}
