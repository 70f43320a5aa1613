package elasticsource

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	"github.com/bulkhub/bulkhub/queue"
)

// maxReply bounds the memory of a reply. It holds some 200,000 actions that all differ.
const maxReply = 32 << 20

// reply gathers the results of a request's actions. Those that differ in the
// event's id at most are kept once, so it stays small however long it is on the wire.
type reply struct {
	text    []byte // of the runs
	runs    []run
	actions int // how many have a result

	to    destination
	terse bool // The client wants statuses and errors only.

	refused     int
	firstReason string
}

// run is the result of some actions in a row. With ids, its text stops where each one's goes.
type run struct {
	start, end       int32 // in the reply's text
	place, count     int32 // of its actions in the request
	withIDs, refused bool
	first            queue.ID
}

const afterID = `"}}`

var idLength = len(queue.ID{}.String())

func (r *reply) reset(to destination, filterPath string) {
	named := func(field string) bool { return strings.Contains(filterPath, field) }
	*r = reply{
		text: r.text[:0], runs: r.runs[:0], to: to,
		terse: (named("status") || named("error")) && !named("_id") && !named("_index") && !named("result"),
	}
}

func (r *reply) memory() int { return cap(r.text) + cap(r.runs)*int(unsafe.Sizeof(run{})) }

// accept answers the next action with a success.
func (r *reply) accept(verb split.Verb, n names, id queue.ID) {
	status, result := "201", `,"result":"created"`
	switch verb {
	case split.Update:
		status, result = "200", `,"result":"updated"`
	case split.Delete:
		status, result = "200", `,"result":"deleted"`
	}
	start := r.open(verb, status)
	if !r.terse {
		r.text = append(r.text, result...)
		r.addIndex(n.index)
	}
	withIDs := !r.terse && n.id == nil && r.to.eventIDs
	switch {
	case withIDs:
		r.text = append(r.text, `,"_id":"`...)
	case !r.terse && n.id != nil:
		r.text = appendString(append(r.text, `,"_id":`...), n.id)
		r.text = append(r.text, "}}"...)
	default:
		r.text = append(r.text, "}}"...)
	}
	r.add(run{start: start, end: int32(len(r.text)), withIDs: withIDs, first: id})
}

// refuse answers the next action with an error.
func (r *reply) refuse(verb split.Verb, err error) { r.add(r.refusal(verb, err)) }

func (r *reply) add(next run) {
	next.place, next.count = int32(r.actions), 1
	r.runs = append(r.runs, next)
	r.actions++
}

// refusal counts an error, and returns a run that has its text.
func (r *reply) refusal(verb split.Verb, err error) run {
	if r.refused == 0 {
		r.firstReason = err.Error()
	}
	r.refused++
	status, errorType := "400", "illegal_argument_exception"
	if fault.Is(err, fault.Forbidden) {
		status, errorType = "403", "security_exception"
	}
	start := r.open(verb, status)
	r.addIndex(nil)
	r.text = fmt.Appendf(r.text, `,"error":{"type":%q,"reason":%s}}}`, errorType, quote(err.Error()))
	return run{start: start, end: int32(len(r.text)), refused: true}
}

// repeat gives the next action, which has the next id, the result of the one before.
func (r *reply) repeat() {
	last := &r.runs[len(r.runs)-1]
	last.count++
	r.actions++
	if last.refused {
		r.refused++
	}
}

// replace turns the success at a place into an error, by splitting its run. An earlier error stays.
func (r *reply) replace(place int, err error) {
	i := sort.Search(len(r.runs), func(i int) bool { return int(r.runs[i].place) > place }) - 1
	before, after := r.runs[i], r.runs[i]
	if before.refused {
		return
	}
	verb, _, _ := strings.Cut(string(r.text[before.start:before.end][len(`,{"`):]), `"`)
	middle := r.refusal(split.Verb(verb), err)
	middle.place, middle.count = int32(place), 1
	before.count = middle.place - before.place
	after.place, after.count = middle.place+1, after.count-before.count-1
	after.first = after.first.Plus(int(before.count) + 1)
	parts := slices.DeleteFunc([]run{before, middle, after}, func(part run) bool { return part.count == 0 })
	r.runs = slices.Replace(r.runs, i, i+1, parts...)
}

// open starts the text of a result, with a comma, and returns where that is.
func (r *reply) open(verb split.Verb, status string) (start int32) {
	start = int32(len(r.text))
	r.text = indexing.OpenAction(append(r.text, ','), verb)
	r.text = append(indexing.AppendKey(r.text, "status"), status...)
	return start
}

func (r *reply) addIndex(index []byte) {
	r.text = append(r.text, `,"_index":`...)
	if index != nil {
		r.text = appendString(r.text, index)
	} else {
		r.text = strconv.AppendQuote(r.text, r.to.name) // An id is plain ASCII.
	}
}

// appendString appends a JSON scalar as a string, which is how servers read an _id of 7.
func appendString(dst, value []byte) []byte {
	if value[0] == '"' {
		return append(dst, value...)
	}
	dst = append(dst, '"')
	dst = append(dst, value...)
	return append(dst, '"')
}

// fluentBitResults fit in Fluent Bit's buffer of 512 KB. It takes a longer reply
// for a failure and sends the stored actions again, and it never counts results.
const fluentBitResults = 1000

// fit shortens the reply for a client that could not read it all.
func (r *reply) fit(userAgent string) {
	if userAgent != "Fluent-Bit" && userAgent != "aws-fluent-bit-plugin" {
		return
	}
	for i := range r.runs {
		if left := fluentBitResults - r.runs[i].place; r.runs[i].count >= left {
			r.runs[i].count, r.runs = left, r.runs[:i+1]
			return
		}
	}
}

// length returns the size of the results on the wire.
func (r *reply) length() int {
	length := -min(len(r.runs), 1) // The first has no comma.
	for _, run := range r.runs {
		each := int(run.end - run.start)
		if run.withIDs {
			each += idLength + len(afterID)
		}
		length += int(run.count) * each
	}
	return length
}

// The buffer holds the reply to a usual request, which then leaves in one write.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 128<<10) }}

func (r *reply) write(w http.ResponseWriter, took time.Duration) {
	// Some shippers search for this very order and spacing.
	head := fmt.Sprintf(`{"took":%d,"errors":%t,"items":[`, took.Milliseconds(), r.refused > 0)
	const tail = "]}\n"
	length := len(head) + r.length() + len(tail)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))
	bodies.LimitReply(w, length)

	// The actions are stored whether or not the client hears it, so errors are of no use.
	out := writers.Get().(*bufio.Writer)
	defer writers.Put(out)
	defer out.Reset(nil)
	out.Reset(w)
	_, _ = out.WriteString(head)
	comma := int32(1) // The first result has none.
	for _, run := range r.runs {
		for i := range int(run.count) {
			result := append(out.AvailableBuffer(), r.text[run.start+comma:run.end]...)
			if run.withIDs {
				result = append(run.first.Plus(i).Append(result), afterID...)
			}
			_, _ = out.Write(result)
			comma = 0
		}
	}
	_, _ = out.WriteString(tail)
	_ = out.Flush()
}
