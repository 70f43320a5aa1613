package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestElasticProbes(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`auth: {publish_token: a-token-of-some-length}
queues:
  - {id: es, format: elasticsearch, %[1]s/}
  - {id: full, format: elasticsearch, max_size: 4KiB, %[1]s/a}
  - {id: plain, %[1]s/}`, heldQueue))
	call := func(method, path, body string, status int, fragments ...string) testkit.Response {
		t.Helper()
		r := testkit.Do(t, method, d.URL+"/queues/"+path, body, "Authorization: Bearer a-token-of-some-length").Want(status, fragments...)
		if r.Header.Get("X-Elastic-Product") != "Elasticsearch" || r.Header.Get("Content-Type") != "application/json" {
			t.Errorf("%s %s: the headers are %v", method, path, r.Header)
		}
		return r
	}
	d.Get("/queues/es/").Want(401)
	d.Post("/queues/es/a/_bulk", "{\"index\":{}}\n{}\n").Want(401)
	call("GET", "es", "", 200, `"number":"8.`)
	call("GET", "es/", "", 200, `"number":"8.`)
	call("HEAD", "es/", "", 200)
	call("GET", "es/_license?human=false", "", 200, `"status":"active"`)
	call("GET", "es/_cluster/health", "", 200, "green")
	call("GET", "es/_cat/health", "", 200, "green")
	call("GET", "es/_nodes/_all/http", "", 200)
	call("GET", "es/_ilm/policy/filebeat", "", 200)
	call("PUT", "es/_index_template/filebeat", "{}", 400, "setup.template.enabled")
	call("PUT", "es/_ilm/policy/filebeat", "{}", 400, "cluster itself")
	call("POST", "es/logs/_doc", "{}", 400, "/queues/es/_bulk")
	call("GET", "es/logs/_search", "", 400, "cluster itself")
	call("GET", "plain/", "", 400, "format: elasticsearch")
	call("POST", "plain/_bulk", "{\"index\":{}}\n{}\n", 400, "format: elasticsearch")
	call("GET", "nope/", "", 404, `"code":"not_found"`, `"reason":"there is no queue`)
	call("POST", "es/a/_bulk", "{\"index\":{}}\n{}\nnonsense\n", 400, "line 3")
	d.WaitCount("es", 0)

	for _, path := range []string{"es/_bulk", "es/_bulk/", "es/a/_bulk", "es/a/_bulk/?pipeline=p"} {
		call("POST", path, "{\"index\":{\"_index\":\"b\"}}\n{}", 200, `"errors":false,"items":[{"index":{"status":201`)
	}
	d.WaitCount("es", 4)

	// Fluent Bit would send it all again if the reply outgrew its buffer.
	many := strings.Repeat("{\"create\":{}}\n{}\n", 6000)
	short := d.Post("/queues/es/a/_bulk", many, "Authorization: Bearer a-token-of-some-length", "User-Agent: Fluent-Bit").Want(200, `"errors":false`)
	if whole := call("POST", "es/a/_bulk", many, 200); len(short.Body) > 500_000 || !gjson.Valid(short.Body) || gjson.Get(whole.Body, "items.#").Int() != 6000 {
		t.Errorf("the replies have %d and %d bytes", len(short.Body), len(whole.Body))
	}
	d.WaitCount("es", 12_004)

	// Back-pressure is for the whole request, since some shippers drop a failed item.
	for {
		r := testkit.Do(t, http.MethodPut, d.URL+"/queues/full/_bulk", "{\"index\":{}}\n{}\n", "Authorization: Bearer a-token-of-some-length")
		if r.Status != http.StatusOK {
			if r.Want(503, "queue_full"); r.Header.Get("Retry-After") == "" {
				t.Error("503 without Retry-After")
			}
			break
		}
		r.Want(200, `"errors":false`)
	}
}

func TestElasticActionsReachOpenSearch(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	for name, keys := range map[string]string{"format elasticsearch": "format: elasticsearch, url: " + search.URL, "ndjson": "url: " + search.URL + "/_bulk"} {
		t.Run(name, func(t *testing.T) {
			index := search.Index()
			search.Do(http.MethodPut, "/_ingest/pipeline/"+index, `{"processors":[{"set":{"field":"piped","value":true}}]}`).Want(200)
			defer search.Do(http.MethodDelete, "/_ingest/pipeline/"+index, "")
			d := testkit.Start(t, "queues: [{id: q, concurrency: 2, "+keys+"}]")
			r := d.Post("/queues/q/"+index+"/_bulk?routing=r&pipeline="+index, strings.Join([]string{
				`{"index":{"_id":"kept","_type":"_doc"}}`, `{"n":1}`,
				`{"index":{"_id":"gone"}}`, `{"n":2}`,
				`{"index":{}}`, `{"n":`,
				`{"update":{"_id":"kept"}}`, `{"doc":{"n":3}}`,
				`{"delete":{"_id":"gone"}}`,
				`{"create":{"_index":"` + index + `-own"}}`, `{"n":4}`,
			}, "\n")).Want(200, `"errors":true`)
			if got := gjson.Get(r.Body, "items.#.*.status").Raw; got != "[201,201,400,200,200,201]" {
				t.Errorf("the statuses are %s", got)
			}
			d.Post("/queues/q/_bulk", "{\"index\":{}}\n{}\n").Want(200, `"status":400`, "names no index")
			d.MustCtl("drain", "q")
			documents := search.Documents(index)
			if kept := documents["kept"]; len(documents) != 1 || gjson.Get(kept, "[n,piped]").Raw != "[3,true]" {
				t.Errorf("the index holds %v", documents)
			}
			search.Do(http.MethodGet, "/"+index+"/_doc/kept?routing=r", "").Want(200, `"_routing":"r"`)
			search.WaitCount(index+"-own", 1)
			if dead := d.MustCtl("dead", "list", "q", "--json"); dead != "" {
				t.Errorf("dead letters: %s", dead)
			}
			d.WaitLog("refused actions")
		})
	}
}

func TestElasticRetryUnderAKeyAddsNoDocument(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.Index()
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, format: elasticsearch, index: %s, url: %q}]", index, search.URL))
	post := func(key string) []gjson.Result {
		body := "{\"create\":{}}\n{\"same\":1}\n{\"index\":{}}\n{\"same\":1}\n"
		return gjson.Get(d.Post("/queues/q/_bulk", body, "Idempotency-Key: "+key).Want(200).Body, "items.#.*._id").Array()
	}
	ids := post("a")
	d.Crash()
	post("a")
	ids = append(ids, post("b")...)
	d.MustCtl("drain", "q")
	documents := search.Documents(index)
	for _, id := range ids {
		if len(documents) != 4 || documents[id.Str] == "" {
			t.Fatalf("answered %v, but the index holds %v", ids, documents)
		}
	}
}
