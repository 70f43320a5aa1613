package elasticsink

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

const createdItem = `{"create":{"status":201}}`

func bulkReplyOf(items ...string) string {
	return `{"errors":false,"items":[` + strings.Join(items, ",") + `]}`
}

func failedItem(verb string, status int, errorType, reason string) string {
	return fmt.Sprintf(`{%q:{"status":%d,"error":{"type":%q,"reason":%q}}}`, verb, status, errorType, reason)
}

const (
	appendOnly = "Validation Failed: 1: Operation [INDEX] is not allowed with a custom document id 1 as setting " +
		"`index.append_only.enabled` is enabled for this index: i;"
	floodStage = "index [i] blocked by: [TOO_MANY_REQUESTS/12/disk usage exceeded flood-stage watermark];"
	shardLimit = "has [1000]/[1000] maximum normal shards open;"
	illegal    = "illegal_argument_exception"
)

var bulkItemCases = []struct {
	item   string
	want   batcher.Verdict
	reason string
}{
	{`{"index":{"status":200,"error":null,"_shards":{"failed":0,"status":500}}}`, batcher.Delivered, ""},
	{`{ "create" : { "failure_store" : "used", "st\u0061tus" : 201 } }`, batcher.Delivered, ""},
	{failedItem("create", 409, "version_conflict_engine_exception", "exists"), batcher.Delivered, ""},
	{`{"delete":{"status":404,"result":"not_found"}}`, batcher.Delivered, ""},

	{failedItem("index", 409, "version_conflict_engine_exception", "stale"), batcher.Rejected, "stale"},
	{failedItem("update", 404, "document_missing_exception", "missing"), batcher.Rejected, "missing"},
	{failedItem("create", 400, "mapper_parsing_exception", `value "maximum 5 shards open"`), batcher.Rejected, `"maximum`},
	{failedItem("create", 400, illegal, `bad "pipeline with id [p] does not exist"`), batcher.Rejected, "bad"},
	{
		`{"create":{"error":{"caused_by":{"type":"b","reason":"no [@timestamp]"},"reason":"r","type":"a"},"status":400}}`,
		batcher.Rejected, "a: r: b: no [@timestamp]",
	},
	{`{"index":{"status":400,"error":"Old[style]"}}`, batcher.Rejected, "Old[style]"},
	{failedItem("delete", 404, "index_not_found_exception", "no such index"), batcher.Rejected, "no such index"},

	{failedItem("create", 404, "index_not_found_exception", "no such index"), batcher.Blocked, "no such index"},
	{failedItem("create", 401, "security_exception", "who"), batcher.Blocked, "who"},
	{failedItem("create", 403, "cluster_block_exception", "blocked"), batcher.Blocked, "blocked"},
	{failedItem("create", 429, "cluster_block_exception", floodStage), batcher.Blocked, "flood-stage"},
	{failedItem("create", 503, "unavailable_shards_exception", "wait"), batcher.Blocked, "wait"},
	{failedItem("create", 500, "node_closed_exception", "wait"), batcher.Blocked, "wait"},
	{failedItem("create", 400, "index_closed_exception", "closed"), batcher.Blocked, "index [i]: index_closed_exception"},
	{failedItem("create", 400, "validation_exception", shardLimit), batcher.Blocked, "shards"},
	{failedItem("create", 400, illegal, "pipeline with id [p] does not exist"), batcher.Blocked, "[p]"},
	{failedItem("create", 400, illegal, "no write index is defined for alias [i]."), batcher.Blocked, "alias"},

	{failedItem("create", 429, "es_rejected_execution_exception", "busy"), batcher.Retry, "busy"},
	{failedItem("create", 403, "cluster_block_exception", "blocked by: [FORBIDDEN/6/read-only]"), batcher.Retry, "only"},

	{failedItem("create", 201, "odd", "both"), batcher.Failed, "both"},
	{failedItem("create", 500, "fail_processor_exception", "no"), batcher.Failed, "no"},
	{`{"create":{"status":500}}`, batcher.Failed, "500"},

	{failedItem("index", 400, "validation_exception", appendOnly), batcher.NotTried, "append_only"},
	{failedItem("create", 400, illegal, "Document ID is not supported in create/index"), batcher.NotTried, "supported"},
}

var (
	plainProtocol, _ = newProtocol(&schema.Queue{Format: schema.Elasticsearch})
	manyDocuments    = documents(slices.Repeat([]string{"{}"}, 1000)...)
)

// readReply reads the reply to a number of documents.
func readReply(body io.Reader, sent int) ([]batcher.Outcome, error) {
	return plainProtocol.ReadReply(body, manyDocuments[:sent], strings.TrimSpace)
}

func sendThreeDocuments(t *testing.T, reply http.HandlerFunc) batcher.Result {
	h := senderTo(t, sinktest.NewRecorder(t, reply).URL+"/i", nil)
	return h.Send(t.Context(), sinktest.Items(queue.JSON, "{}", "{}", "{}"))
}

func TestBulkItemsAreJudgedOneByOne(t *testing.T) {
	for _, c := range bulkItemCases {
		got := sendThreeDocuments(t, sinktest.Answer(200, bulkReplyOf(createdItem, c.item, createdItem)))
		ok := got.Verdict == c.want && strings.Contains(got.Reason, c.reason)
		if c.want == batcher.Delivered {
			ok = ok && got.Each == nil
		} else {
			ok = ok && len(got.Each) == 3 && got.Each[1] == got.Outcome &&
				got.Each[0].Verdict == batcher.Delivered && got.Each[2].Verdict == batcher.Delivered
		}
		if !ok {
			t.Errorf("%s: got %+v", c.item, got)
		}
	}
}

func TestBulkRepliesThatAreNeverSuccess(t *testing.T) {
	whole := bulkReplyOf(createdItem, createdItem, createdItem)
	replies := []string{
		"<html>Welcome</html>", `{"errors":false}`, `{"items":null}`, whole + whole, whole + "\x00",
		bulkReplyOf(createdItem, createdItem),
		bulkReplyOf(createdItem, createdItem, createdItem, failedItem("create", 400, "a", "b")),
		bulkReplyOf(createdItem, createdItem, `{"create":{}}`), bulkReplyOf(createdItem, createdItem, createdItem, ""),
		bulkReplyOf(createdItem, createdItem, `{"create":{"status":400},"index":{"status":201}}`),
		`{"items":[` + createdItem + `],"items":[` + createdItem + `,` + createdItem + `]}`,
		`{"errors":true,"items":[` + createdItem + `,` + createdItem + `,{"delete":{"status":404}}]}`,
		`{"a":` + strings.Repeat("[", 1<<20),
	}
	for n := range len(whole) {
		replies = append(replies, whole[:n])
	}
	for _, reply := range replies {
		got := sendThreeDocuments(t, sinktest.Answer(200, reply))
		if got.Verdict != batcher.Retry || got.Each != nil || got.Reason == "" {
			t.Errorf("%.200s: got %+v", reply, got)
		}
	}
}

func TestBulkReplyInGzip(t *testing.T) {
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		z := gzip.NewWriter(w)
		_, _ = io.WriteString(z, bulkReplyOf(createdItem))
		_ = z.Close()
	})
	h := senderTo(t, d.URL, func(q *schema.Queue) {
		q.Format, q.Headers = schema.Elasticsearch, http.Header{"Accept-Encoding": {"gzip"}}
	})
	sinktest.WantOutcome(t, h.Send(t.Context(), sinktest.Items(queue.JSON, "{}")), batcher.Delivered, 200, "")
}

func TestHugeBulkReplyIsReadInBoundedMemory(t *testing.T) {
	parts := []io.Reader{strings.NewReader(`{"items":[{"create":{"status":400,"error":{"reason":"`)}
	chunk := strings.Repeat(strings.Repeat("x", 1022)+`\n`, 1024)
	for range 16 {
		parts = append(parts, strings.NewReader(chunk))
	}
	parts = append(parts, strings.NewReader(`"}}},`+createdItem+`]}`))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	each, err := readReply(io.MultiReader(parts...), 2)
	runtime.ReadMemStats(&after)
	if err != nil || each[0].Verdict != batcher.Rejected || each[1].Verdict != batcher.Delivered {
		t.Fatalf("got %v, %v", each, err)
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 {
		t.Errorf("allocated %d bytes", used)
	}
}

// FuzzBulkReply holds the reader to encoding/json, and its fast path to its slow one.
func FuzzBulkReply(f *testing.F) {
	for _, c := range bulkItemCases {
		f.Add([]byte(bulkReplyOf(createdItem, createdItem, c.item, c.item, createdItem)), uint8(5))
	}
	f.Add([]byte(bulkReplyOf(`{"index":{"_id":null,"status":500}}`, `{"index":{"_id":"a","status":200}}`)), uint8(2))
	f.Add([]byte(`{"took":-1.5e3,"x":[true,null,"\ud83d\/"],"items":[`+createdItem+`]} `), uint8(1))
	f.Fuzz(func(t *testing.T, reply []byte, sent uint8) {
		if len(reply) > 2000 || sent == 0 {
			return
		}
		each, err := readReply(bytes.NewReader(reply), int(sent))
		spaced := append([]byte(" "), reply...) // The space keeps it off the fast path.
		slowEach, slowErr := readReply(iotest.OneByteReader(bytes.NewReader(spaced)), int(sent))
		if (err == nil) != (slowErr == nil) || !reflect.DeepEqual(each, slowEach) {
			t.Fatalf("at once: %v, %v; byte by byte: %v, %v", each, err, slowEach, slowErr)
		}
		if err != nil {
			return
		}
		var top map[string]json.RawMessage
		var items []map[string]map[string]json.RawMessage
		if json.Unmarshal(reply, &top) != nil || json.Unmarshal(top["items"], &items) != nil || len(items) != int(sent) {
			t.Fatal("accepted a reply without the right number of items")
		}
		for i, item := range items {
			for verb, fields := range item {
				status := string(fields["status"])
				if strings.Contains(string(reply), `"_id"`) {
					continue // A result may then have been moved to its own item.
				}
				done := status[0] == '2' || verb+status == "create409" || verb+status == "delete404"
				if !done && (each == nil || each[i].Verdict == batcher.Delivered) {
					t.Fatalf("item %d, %s with status %s, counts as delivered", i, verb, status)
				}
			}
		}
	})
}

func BenchmarkBulkReply(b *testing.B) {
	full := make([]string, 1000)
	for i := range full {
		full[i] = fmt.Sprintf(`{"create":{"_index":"logs","_id":"%032d","_version":1,"result":"created",`+
			`"_shards":{"total":2,"successful":1,"failed":0},"_seq_no":%d,"_primary_term":1,"status":201}}`, i, i)
	}
	filtered := make([]string, 1000)
	for i := range filtered {
		filtered[i] = fmt.Sprintf(`{"create":{"_id":"%032d","status":201}}`, i)
	}
	for name, items := range map[string][]string{"filtered": filtered, "unfiltered": full} {
		b.Run(name, func(b *testing.B) {
			reply := bulkReplyOf(items...)
			b.ReportAllocs()
			for b.Loop() {
				if each, err := readReply(strings.NewReader(reply), len(items)); each != nil || err != nil {
					b.Fatal(each, err)
				}
			}
		})
	}
}
