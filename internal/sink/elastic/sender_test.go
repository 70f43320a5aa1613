package elasticsink

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// bulkServer answers each request with the results that answerAll gives for its actions.
func bulkServer(t *testing.T, answerAll func([]testkit.BulkItem) []string) *sinktest.Recorder {
	return sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		reply := bulkReplyOf(answerAll(testkit.Request{Body: string(body)}.BulkItems())...)
		if strings.Contains(reply, `"error"`) {
			reply = strings.Replace(reply, "false", "true", 1)
		}
		_, _ = io.WriteString(w, reply)
	})
}

func each(answerOne func(testkit.BulkItem) string) func([]testkit.BulkItem) []string {
	return func(items []testkit.BulkItem) (results []string) {
		for _, item := range items {
			results = append(results, answerOne(item))
		}
		return results
	}
}

func verdicts(result batcher.Result) []batcher.Verdict {
	all := slices.Repeat([]batcher.Verdict{result.Verdict}, result.Taken)
	for i, outcome := range result.Each {
		all[i] = outcome.Verdict
	}
	return all
}

func wantVerdicts(t *testing.T, result batcher.Result, want ...batcher.Verdict) {
	t.Helper()
	if !slices.Equal(verdicts(result), want) {
		t.Fatalf("got %+v, want the verdicts %v", result, want)
	}
}

func TestAConflictOfAnExternalVersionIsADelivery(t *testing.T) {
	d := bulkServer(t, each(func(item testkit.BulkItem) string {
		return failedItem(item.Verb, 409, "version_conflict_engine_exception", "higher or equal")
	}))
	got := senderTo(t, d.URL+"/i", nil).Send(t.Context(), actions(
		`{"index":{"_id":"a","version":3,"version_type":"external"}} {}`,
		`{"index":{"_id":"b","if_seq_no":3,"if_primary_term":1}} {}`,
		`{"delete":{"_id":"c","version":3,"version_type":"external_gte"}}`))
	wantVerdicts(t, got, batcher.Delivered, batcher.Rejected, batcher.Delivered)
}

func TestABatchWhoseItemsAllFailGoesToTheNextNode(t *testing.T) {
	stores := func(item testkit.BulkItem) string { return fmt.Sprintf(`{%q:{"status":201}}`, item.Verb) }
	for _, status := range []int{403, 429, 500, 503} {
		fails := func(item testkit.BulkItem) string { return failedItem(item.Verb, status, "some_exception", "no") }
		bad, good := bulkServer(t, each(fails)), bulkServer(t, each(stores))
		s := senderTo(t, bad.URL, func(q *schema.Queue) { q.URLs = []string{bad.URL + "/i", good.URL + "/i"} })
		got := s.Send(t.Context(), actions(`{"index":{}} {}`, `{"index":{}} {}`))
		wantVerdicts(t, got, batcher.Delivered, batcher.Delivered)
		if nodes := s.Nodes(); nodes[0].Failures != 1 || nodes[1].Failures != 0 {
			t.Errorf("%d: the nodes are %+v", status, nodes)
		}
	}
}

func TestABatchThatIsPartlyStoredGoesToNoOtherNode(t *testing.T) {
	first := bulkServer(t, func([]testkit.BulkItem) []string {
		return []string{failedItem("index", 500, "some_exception", "no"), `{"index":{"status":201}}`}
	})
	other := sinktest.NewRecorder(t, nil)
	s := senderTo(t, first.URL, func(q *schema.Queue) { q.URLs = []string{first.URL + "/i", other.URL + "/i"} })
	wantVerdicts(t, s.Send(t.Context(), actions(`{"index":{}} {}`, `{"index":{}} {}`)), batcher.Failed, batcher.Delivered)
	if other.Count() != 0 {
		t.Error("an item that was stored was sent again")
	}
}

func TestAnIndexThatRefusesIDsGetsNone(t *testing.T) {
	d := bulkServer(t, each(func(item testkit.BulkItem) string {
		if item.Index == "strict" && item.ID != "" || item.Index == "piped" {
			return failedItem(item.Verb, 400, "validation_exception", appendOnly)
		}
		return createdItem
	}))
	s := senderTo(t, d.URL, nil)
	items := actions(`{"index":{"_index":"strict"}} {}`, `{"index":{"_index":"other"}} {}`,
		`{"index":{"_index":"strict","_id":"own"}} {}`, `{"index":{"_index":"piped"}} {}`)
	first, second := s.Send(t.Context(), items), s.Send(t.Context(), items)
	wantVerdicts(t, first, batcher.NotTried, batcher.Delivered, batcher.Rejected, batcher.NotTried)
	wantVerdicts(t, second, batcher.Delivered, batcher.Delivered, batcher.Rejected, batcher.Rejected)
	if !strings.Contains(first.Notice, "refuses ids") || second.Notice != "" {
		t.Errorf("the notices are %q and %q", first.Notice, second.Notice)
	}
	if body := string(d.Requests()[1].Body); !strings.Contains(body, withIDs(`"other","_id":"ID1"`)) {
		t.Errorf("the other index lost its ids:\n%s", body)
	}
}

func TestKeysThatTheServerDoesNotKnowAreLeftOut(t *testing.T) {
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch line, _, _ := strings.Cut(string(body), "\n"); {
		case strings.Contains(line, "require_data_stream"), strings.Contains(line, "always"):
			sinktest.Answer(400, "Action/metadata line [1] contains an unknown parameter [require_data_stream]")(w, r)
		case strings.Contains(line, "dynamic_templates"):
			sinktest.Answer(400, "expected a simple value for field [dynamic_templates] but found [START_OBJECT]")(w, r)
		default:
			sinktest.Answer(200, bulkReplyOf(createdItem))(w, r)
		}
	})
	s := senderTo(t, d.URL+"/i", nil)
	items := actions(`{"create":{"_id":"1","require_data_stream":true,"dynamic_templates":{"a":"b"},"routing":"r"}} {}`)
	for _, want := range []batcher.Verdict{batcher.NotTried, batcher.NotTried, batcher.Delivered} {
		got := s.Send(t.Context(), items)
		if got.Verdict != want || (got.Notice == "") != (want == batcher.Delivered) {
			t.Fatalf("got %+v", got)
		}
	}
	if body := string(d.Requests()[2].Body); body != lines(`{"create":{"_id":"1","routing":"r"}}`, "{}") {
		t.Errorf("sent %s", body)
	}
	wantVerdicts(t, s.Send(t.Context(), actions(`{"create":{"_id":"always"}} {}`)), batcher.Invalid)
}

func TestTheFailureStoreIsCounted(t *testing.T) {
	const item = `{"create":{"status":201,"failure_store":"used"}}`
	got := sendThreeDocuments(t, sinktest.Answer(200, bulkReplyOf(item, createdItem, item)))
	if got.Verdict != batcher.Delivered || got.Diverted != 2 || !strings.Contains(got.Notice, "failure store") {
		t.Errorf("got %+v", got)
	}
}

// The server shuffles the results of the documents that its pipeline fails or drops, as OpenSearch does.
func TestShuffledResultsFindTheirItems(t *testing.T) {
	fates := []batcher.Verdict{batcher.Delivered, batcher.Delivered, batcher.Failed, batcher.Blocked, batcher.Rejected}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		d := bulkServer(t, func(items []testkit.BulkItem) []string {
			results, unwritten := make([]string, len(items)), []int{}
			for i, item := range items {
				results[i] = pipelineResult(item)
				if !strings.Contains(results[i], `"status":201`) {
					unwritten = append(unwritten, i)
				}
			}
			rand.New(rand.NewPCG(seed, 1)).Shuffle(len(unwritten), func(i, j int) {
				results[unwritten[i]], results[unwritten[j]] = results[unwritten[j]], results[unwritten[i]]
			})
			return results
		})
		var texts []string
		var want []batcher.Verdict
		for i := range 30 {
			fate, meta := random.IntN(len(fates)), ""
			if random.IntN(3) == 0 {
				meta = fmt.Sprintf(`"_id":"own%d"`, i)
			}
			texts, want = append(texts, fmt.Sprintf(`{"index":{%s}} {"fate":%d}`, meta, fate)), append(want, fates[fate])
		}
		s := senderTo(t, d.URL+"/i", func(q *schema.Queue) { q.DocumentID = []string{schema.AutoID, "none"}[seed%2] })
		wantVerdicts(t, s.Send(t.Context(), actions(texts...)), want...)
		if n := d.Count(); seed%2 == 0 && n != 1 {
			t.Errorf("seed %d: %d requests, although every item had an id", seed, n)
		}
	}
}

func pipelineResult(item testkit.BulkItem) string {
	id := "null"
	if item.ID != "" {
		id = `"` + item.ID + `"`
	}
	result := []string{
		`"status":201`, `"status":200`, `"status":500,"error":{"reason":"no"}`,
		`"status":400,"error":{"reason":"pipeline with id [p] does not exist"}`, `"status":400,"error":{"reason":"no"}`,
	}[gjson.Get(item.Source, "fate").Int()]
	return `{"index":{"_id":` + id + `,` + result + `}}`
}

// documentStore applies actions as a server would, keeping for each document the sources that made it.
type documentStore map[string]string

func (s documentStore) apply(item testkit.BulkItem) (status int) {
	key := item.Index + "/" + item.ID
	_, exists := s[key]
	switch {
	case item.Verb == "delete":
		delete(s, key)
	case item.Verb == "update":
		s[key] += item.Source
	case item.Verb == "create" && exists:
		return 409
	default:
		s[key] = item.Source
	}
	return 200
}

func TestRepeatsOfAnIDEndAsIfSentOneByOne(t *testing.T) {
	for seed := range uint64(60) {
		random, failures := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
		var texts []string
		for i := range 12 {
			verb := []string{"index", "index", "index", "delete", "update", "create"}[random.IntN(6)]
			text := fmt.Sprintf(`{%q:{"_index":"i%d","_id":"%d"}}`, verb, random.IntN(5)/4, random.IntN(2))
			if verb != "delete" {
				text += fmt.Sprintf(` {"n":%d}`, i)
			}
			texts = append(texts, text)
		}
		waiting, want, got := actions(texts...), documentStore{}, documentStore{}
		for _, it := range waiting {
			want.apply(testkit.Request{Body: string(it.Data) + "\n"}.BulkItems()[0])
		}
		d := bulkServer(t, each(func(item testkit.BulkItem) string {
			if failures.IntN(3) == 0 {
				return failedItem(item.Verb, 429, "busy", "busy")
			}
			return fmt.Sprintf(`{%q:{"status":%d}}`, item.Verb, got.apply(item))
		}))
		for s := senderTo(t, d.URL, nil); len(waiting) > 0; {
			result := s.Send(t.Context(), waiting)
			var again []queue.Item
			for i, verdict := range verdicts(result) {
				if verdict != batcher.Delivered {
					again = append(again, waiting[i])
				}
			}
			waiting = append(again, waiting[result.Taken:]...)
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

func TestVersionsOfOneDocumentShareARequest(t *testing.T) {
	d := bulkServer(t, each(func(testkit.BulkItem) string { return createdItem }))
	s := senderTo(t, d.URL+"/i", func(q *schema.Queue) { q.IDField = "k" })
	if got := s.Send(t.Context(), documents(slices.Repeat([]string{`{"k":1}`}, 500)...)); got.Taken != 500 {
		t.Errorf("got %+v", got)
	}
}

func TestAnActionIsObsoleteOnlyOnceItsDocumentIsReplaced(t *testing.T) {
	busy := failedItem("index", 429, "busy", "busy")
	firstIsBusy := func(later string) func([]testkit.BulkItem) []string {
		return each(func(item testkit.BulkItem) string {
			switch {
			case item.Index == "strict" && item.ID != "":
				return failedItem(item.Verb, 400, "validation_exception", appendOnly)
			case strings.Contains(item.Source, "first"):
				return busy
			}
			return later
		})
	}
	for name, c := range map[string]struct{ path, index, later string }{
		"the url's pipeline may drop it or send it elsewhere": {"/?pipeline=p", "i", createdItem},
		"it is sent without the id":                           {"", "strict", createdItem},
		"it went to the failure store":                        {"", "i", `{"index":{"status":201,"failure_store":"used"}}`},
	} {
		d := bulkServer(t, firstIsBusy(c.later))
		s := senderTo(t, d.URL+c.path, func(q *schema.Queue) { q.Index, q.IDField = c.index, "k" })
		items := documents(`{"k":1,"v":"first"}`, `{"k":1,"v":"second"}`)
		s.Send(t.Context(), items) // It finds out whether the index takes ids.
		if got := s.Send(t.Context(), items); verdicts(got)[0] != batcher.Retry {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// An index's default_pipeline is not in the queue's settings. Only the reply shows what it did.
func TestAnActionIsNotObsoleteIfAPipelineTookItsSuccessorAway(t *testing.T) {
	const busy = `{"index":{"_index":"i","_id":"1","status":429,"error":{"type":"busy","reason":"busy"}}}`
	for later, want := range map[string]batcher.Verdict{
		`{"index":{"_index":"i","_id":"1","result":"noop","status":200}}`:        batcher.Retry,
		`{"index":{"_index":"other","_id":"1","result":"created","status":201}}`: batcher.Retry,
		`{"index":{"_index":"i","_id":"1","result":"created","status":201}}`:     batcher.Delivered,
		`{"index":{"_index":"i","_id":"1","result":"updated","status":200}}`:     batcher.Delivered,
	} {
		d := bulkServer(t, func([]testkit.BulkItem) []string { return []string{busy, later} })
		s := senderTo(t, d.URL, func(q *schema.Queue) { q.Index, q.IDField = "i", "k" })
		got := s.Send(t.Context(), documents(`{"k":1,"v":"first"}`, `{"k":1,"v":"second"}`))
		// If the first is sent again, the second must follow it, in case it was written after all.
		if verdicts := verdicts(got); verdicts[0] != want || verdicts[len(verdicts)-1] != want {
			t.Errorf("%s: got %+v", later, got)
		}
	}
}
