package elasticsource

import (
	"bufio"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// maxReply bounds the memory of a reply. It holds some 200,000 actions that all differ.
const maxReply = 32 << 20

// reply gathers the results of a request's actions. Those that differ in the
// event's id at most are kept once, so it stays small however long it is on the wire.
type reply struct {
	text []byte // of each run in turn
	runs []run

	terse      bool   // the client wants statuses and errors only
	autoID     bool   // an action with no _id will get the event's
	queueIndex string // stands for the index that the queue will choose

	refused     int
	firstReason string
}

// run is the result of some actions in a row. With ids, its text stops where each one's goes.
type run struct {
	end, count int
	withIDs    bool
	first      queue.ID
}

const afterID = `"}}`

var idLength = len(queue.ID{}.String())

func (r *reply) reset(config *schema.Queue, filterPath string) {
	named := func(field string) bool { return strings.Contains(filterPath, field) }
	*r = reply{
		text: r.text[:0], runs: r.runs[:0], queueIndex: config.ID,
		terse:  (named("status") || named("error")) && !named("_id") && !named("_index") && !named("result"),
		autoID: config.Format == schema.Elasticsearch && config.DocumentID == schema.AutoID,
	}
}

func (r *reply) memory() int { return cap(r.text) + cap(r.runs)*int(unsafe.Sizeof(run{})) }

func (r *reply) accept(verb split.Verb, n names, id queue.ID) {
	status, result := "201", "created"
	switch verb {
	case split.Update:
		status, result = "200", "updated"
	case split.Delete:
		status, result = "200", "deleted"
	}
	r.open(verb, status)
	if !r.terse {
		r.text = append(append(append(r.text, `,"result":"`...), result...), '"')
		r.addIndex(n.index)
	}
	withIDs := !r.terse && n.id == nil && r.autoID
	switch {
	case withIDs:
		r.text = append(r.text, `,"_id":"`...)
	case !r.terse && n.id != nil:
		r.text = append(appendString(append(r.text, `,"_id":`...), n.id), "}}"...)
	default:
		r.text = append(r.text, "}}"...)
	}
	r.runs = append(r.runs, run{len(r.text), 1, withIDs, id})
}

func (r *reply) refuse(verb split.Verb, reason string) {
	if r.refused++; r.refused == 1 {
		r.firstReason = reason
	}
	r.open(verb, "400")
	r.addIndex(nil)
	r.text = append(append(append(r.text, `,"error":{"type":"illegal_argument_exception","reason":`...), quote(reason)...), "}}}"...)
	r.runs = append(r.runs, run{end: len(r.text), count: 1})
}

// repeat gives the next action, which has the next id, the result of the one before.
func (r *reply) repeat(refused bool) {
	if r.runs[len(r.runs)-1].count++; refused {
		r.refused++
	}
}

func (r *reply) open(verb split.Verb, status string) {
	r.text = append(append(append(append(r.text, `,{"`...), verb...), `":{"status":`...), status...)
}

func (r *reply) addIndex(index []byte) {
	if r.text = append(r.text, `,"_index":`...); index != nil {
		r.text = appendString(r.text, index)
	} else {
		r.text = strconv.AppendQuote(r.text, r.queueIndex) // An id is plain ASCII.
	}
}

// appendString appends a JSON scalar as a string, which is how servers read an _id of 7.
func appendString(dst, value []byte) []byte {
	if value[0] == '"' {
		return append(dst, value...)
	}
	return append(append(append(dst, '"'), value...), '"')
}

// fluentBitResults fit in Fluent Bit's buffer of 512 KB. It takes a longer reply
// for a failure and sends the stored actions again, and it never counts results.
const fluentBitResults = 1000

// fit shortens the reply for a client that could not read it all.
func (r *reply) fit(userAgent string) {
	if userAgent != "Fluent-Bit" && userAgent != "aws-fluent-bit-plugin" {
		return
	}
	left := fluentBitResults
	for i := range r.runs {
		if r.runs[i].count >= left {
			r.runs[i].count, r.runs = left, r.runs[:i+1]
			return
		}
		left -= r.runs[i].count
	}
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

func (r *reply) write(w http.ResponseWriter, took time.Duration) {
	// Some shippers search for this very order and spacing.
	head := fmt.Sprintf(`{"took":%d,"errors":%t,"items":[`, took.Milliseconds(), r.refused > 0)
	const tail = "]}\n"
	length, start := len(head)+len(tail)-min(len(r.runs), 1), 0
	for _, run := range r.runs {
		if length += run.count * (run.end - start); run.withIDs {
			length += run.count * (idLength + len(afterID))
		}
		start = run.end
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))
	server.LimitReply(w, length)

	// The actions are stored whether or not the client hears it, so errors are of no use.
	out := writers.Get().(*bufio.Writer)
	defer writers.Put(out)
	defer out.Reset(nil)
	out.Reset(w)
	_, _ = out.WriteString(head)
	id := make([]byte, 0, idLength+len(afterID))
	start, comma := 0, 1 // The first result has none.
	for _, run := range r.runs {
		for i := range run.count {
			_, _ = out.Write(r.text[start+comma : run.end])
			if comma = 0; run.withIDs {
				_, _ = out.Write(append(run.first.Plus(i).Append(id), afterID...))
			}
		}
		start = run.end
	}
	_, _ = out.WriteString(tail)
	_ = out.Flush()
}
