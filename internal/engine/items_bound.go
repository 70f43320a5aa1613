package engine

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// area is one of the three sets of items that a queue has.
type area uint8

const (
	waitingArea area = iota
	retainedArea
	deadArea
)

// noun is what one item of the area is called.
func (a area) noun() string {
	return [...]string{waitingArea: "waiting item", retainedArea: "retained item", deadArea: "dead letter"}[a]
}

// bound is how far an area reached at one moment. A command leaves alone what came later.
type bound struct {
	Area area
	// Time is that moment, in Unix nanoseconds. It bounds deferred items, which
	// get a new position whenever they are deferred.
	Time int64
	// Ends has the number of the next item in each subqueue's main log, or in the area's one log.
	Ends []uint64
}

func (b bound) encode() ctl.Term {
	raw := binary.AppendUvarint([]byte{byte(b.Area)}, uint64(b.Time))
	for _, end := range b.Ends {
		raw = binary.AppendUvarint(raw, end)
	}
	return ctl.Term(base64.RawURLEncoding.EncodeToString(raw))
}

func parseBound(text ctl.Term, want area) (bound, error) {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	in := queue.Decoder{Rest: raw}
	b := bound{Area: area(in.Byte()), Time: int64(in.Uvarint())}
	for len(in.Rest) > 0 && in.Err == nil {
		b.Ends = append(b.Ends, in.Uvarint())
	}
	if err != nil || in.Err != nil || b.Area != want || len(b.Ends) == 0 {
		return bound{}, fault.New(fault.Invalid, "bound: it does not come from a count of %ss; count again", want.noun())
	}
	return b, nil
}

// end returns the number of the first item of a subqueue's main log that is beyond the bound.
func (b bound) end(subqueue int) uint64 {
	if subqueue >= len(b.Ends) { // The subqueue is newer than the bound.
		return 0
	}
	return b.Ends[subqueue]
}

// admitsDeferred reports whether a deferred item had entered the queue by the bound's time.
func (b bound) admitsDeferred(it *queue.Item) bool {
	if it.Meta != nil && it.Meta.Queued != 0 {
		return it.Meta.Queued <= b.Time
	}
	return it.Time <= b.Time
}

// logKey names one log of an area, and gives the order in which the logs are read.
type logKey struct {
	subqueue int
	// deferred is the suffix of a log of deferred items, or empty for any other log.
	deferred string
}

// compare puts a subqueue's deferred items before the rest, because they are
// older than the items with the same key that follow in the main log.
func (k logKey) compare(other logKey) int {
	const last = "~"
	return cmp.Or(
		cmp.Compare(k.subqueue, other.subqueue),
		cmp.Compare(cmp.Or(k.deferred, last), cmp.Or(other.deferred, last)),
	)
}

// position is where a list continues: a log, and the number of an item in it.
type position struct {
	log  logKey
	item uint64
}

// listStart comes before every log.
var listStart = position{log: logKey{subqueue: -1}}

func (p position) String() string {
	return fmt.Sprintf("%d.%s.%d", p.log.subqueue, p.log.deferred, p.item)
}

func parsePosition(text string) (position, error) {
	if text == "" {
		return listStart, nil
	}
	subqueueText, rest, _ := strings.Cut(text, ".")
	deferred, itemText, _ := strings.Cut(rest, ".")
	subqueue, subqueueErr := strconv.Atoi(subqueueText)
	item, itemErr := strconv.ParseUint(itemText, 10, 64)
	if subqueueErr != nil || itemErr != nil {
		return position{}, fault.New(fault.Invalid, "after: give the `next` of the page before, or nothing for the first")
	}
	return position{logKey{subqueue, deferred}, item}, nil
}
