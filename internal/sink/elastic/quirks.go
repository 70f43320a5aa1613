package elasticsink

import (
	"fmt"
	"maps"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
)

// omissions are what a destination has shown that it does not take. They are not changed once they are in use.
type omissions struct {
	keys       map[string]bool // of action lines
	idsByIndex map[string]bool // "" is the URL's index
}

// addedID reports whether the action's _id is hubd's addition, without which nothing of the event is lost.
func addedID(a *indexing.Action) bool {
	return a.IDSource == indexing.EventID || a.IDSource == indexing.FieldID
}

func (o *omissions) sendsID(a *indexing.Action) bool {
	if addedID(a) {
		return len(o.idsByIndex) == 0 || !o.idsByIndex[string(a.Index)]
	}
	return a.IDSource == indexing.PublisherID
}

// quirks learns omissions from a destination's replies. They last until the queue's settings change or hubd restarts.
type quirks struct {
	current atomic.Pointer[omissions]

	mu     sync.Mutex
	notice string // not yet logged
}

var noOmissions omissions

func (q *quirks) load() *omissions {
	if o := q.current.Load(); o != nil {
		return o
	}
	return &noOmissions
}

// takeNotice returns, once, what was last learnt.
func (q *quirks) takeNotice() string {
	q.mu.Lock()
	defer q.mu.Unlock()
	notice := q.notice
	q.notice = ""
	return notice
}

// refusesIDs notes that an index refused an _id which hubd added, and returns the item's outcome, whose Group
// is the index.
func (q *quirks) refusesIDs(index []byte, refusal batcher.Outcome) batcher.Outcome {
	const mostIndices = 4096
	q.mu.Lock()
	defer q.mu.Unlock()
	if o := *q.load(); !o.idsByIndex[string(index)] {
		if len(o.idsByIndex) >= mostIndices {
			o.idsByIndex = nil // Most are past days' by now.
		}
		o.idsByIndex = with(o.idsByIndex, string(index))
		q.current.Store(&o)
		q.notice = "an index refuses ids, so its documents are sent without, and a retry can duplicate them: " +
			withIndex(refusal.Reason, string(index))
	}
	refusal.Verdict, refusal.Group = batcher.NotTried, string(index)
	return refusal
}

// unknownKey finds a key of an action line that only some servers know, and without which the action still holds.
var unknownKey = regexp.MustCompile(`(?:contains an unknown parameter|expected a simple value for field) ` +
	`\[(require_data_stream|dynamic_templates|list_executed_pipelines|_type)\]`)

// refusesKey reads the reason for which a whole request was refused. It reports whether that is a key which was not
// among the omissions of the request, and which will be left out from now on.
func (q *quirks) refusesKey(reason string, used *omissions) bool {
	match := unknownKey.FindStringSubmatch(reason)
	if match == nil || used.keys[match[1]] {
		return false
	}
	key := match[1]
	q.mu.Lock()
	defer q.mu.Unlock()
	if o := *q.load(); !o.keys[key] {
		o.keys = with(o.keys, key)
		q.current.Store(&o)
		q.notice = fmt.Sprintf("the destination does not know %s, so actions are sent without it", key)
	}
	return true
}

// with returns a copy of a set with one more member.
func with(set map[string]bool, member string) map[string]bool {
	larger := map[string]bool{member: true}
	maps.Copy(larger, set)
	return larger
}
