package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// callElastic calls a route as a shipper does, and checks what every reply must have.
func callElastic(t *testing.T, url, method, body string, headers ...string) testkit.Response {
	t.Helper()
	r := testkit.Do(t, method, url, body, append(headers, "Authorization: Bearer "+shipperToken)...)
	if r.Header.Get("X-Elastic-Product") != "Elasticsearch" || r.Header.Get("Content-Type") != "application/json" {
		t.Errorf("%s %s: the headers are %v", method, url, r.Header)
	}
	return r
}

func bulkLines(lines ...string) string { return strings.Join(lines, "\n") + "\n" }

func wantItemStatuses(t *testing.T, r testkit.Response, want string) {
	t.Helper()
	if got := gjson.Get(r.Want(200).Body, "items.#.*.status").Raw; got != want {
		t.Errorf("the statuses are %s, want %s:\n%s", got, want, r.Body)
	}
}

func TestElasticProbes(t *testing.T) {
	t.Parallel()
	down := testkit.NewSink(t)
	down.SetStatus(503)
	d := testkit.Start(t, fmt.Sprintf(`auth: {publish_token: %s}
queues:
  - {id: es, format: elasticsearch, %[2]s/}
  - {id: full, format: elasticsearch, max_size: 4KiB, %[2]s/a}
  - {id: plain, %[2]s/}`, shipperToken, "min_items: 1000000, max_items: 1000000, max_bytes: 1GiB, url: "+down.URL))
	call := func(method, path, body string, status int, fragments ...string) testkit.Response {
		t.Helper()
		return callElastic(t, d.URL+"/queues/"+path, method, body).Want(status, fragments...)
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
	call("GET", "es/_nodes/http", "", 400, "sniffing")
	call("HEAD", "es/logs", "", 200)
	call("GET", "es/_cat/templates/logs?format=json", "", 200, `"name":"logs"`)
	call("POST", "es/_refresh", "", 200, `"failed":0`)
	call("POST", "es/logs/_refresh", "", 200, `"failed":0`)
	call("POST", "es/logs/_update/1", "{}", 400, "/queues/es/_bulk")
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
	short := callElastic(t, d.URL+"/queues/es/a/_bulk", "POST", many, "User-Agent: Fluent-Bit").Want(200, `"errors":false`)
	whole := call("POST", "es/a/_bulk", many, 200)
	if len(short.Body) > 500_000 || !gjson.Valid(short.Body) || gjson.Get(whole.Body, "items.#").Int() != 6000 {
		t.Errorf("the replies have %d and %d bytes", len(short.Body), len(whole.Body))
	}
	d.WaitCount("es", 12_004)

	// Back-pressure is for the whole request, since some shippers drop a failed item.
	for {
		r := callElastic(t, d.URL+"/queues/full/_bulk", http.MethodPut, "{\"index\":{}}\n{}\n")
		if r.Status != http.StatusOK {
			r.Want(429, "queue_full")
			if r.Header.Get("Retry-After") == "" {
				t.Error("429 without Retry-After")
			}
			break
		}
		r.Want(200, `"errors":false`)
	}
}

func TestElasticActionsReachOpenSearch(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	for name, keys := range map[string]string{
		"format elasticsearch": "format: elasticsearch, url: " + search.URL, "ndjson": "url: " + search.URL + "/_bulk",
	} {
		t.Run(name, func(t *testing.T) {
			index := search.Index()
			putPipeline(t, search, index, `{"set":{"field":"piped","value":true}}`)
			d := testkit.Start(t, "queues: [{id: q, concurrency: 2, "+keys+"}]")
			r := d.Post("/queues/q/"+index+"/_bulk?routing=r&pipeline="+index, strings.Join([]string{
				`{"index":{"_id":"kept","_type":"_doc"}}`, `{"n":1}`,
				`{"index":{"_id":"gone"}}`, `{"n":2}`,
				`{"index":{}}`, `{"n":`,
				`{"update":{"_id":"kept"}}`, `{"doc":{"n":3}}`,
				`{"delete":{"_id":"gone"}}`,
				`{"create":{"_index":"` + index + `-own"}}`, `{"n":4}`,
			}, "\n")).Want(200, `"errors":true`)
			wantItemStatuses(t, r, "[201,201,400,200,200,201]")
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

func TestElasticSingleDocuments(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(testkit.Bulk(nil))
	d := testkit.Start(t, "auth: {publish_token: "+shipperToken+"}\n"+
		queueConfig(sink.URL, "format: elasticsearch, indices: [a]"))
	call := func(method, path, body string) testkit.Response {
		t.Helper()
		return callElastic(t, d.URL+"/queues/q/"+path, method, body)
	}
	call("POST", "a/_doc", bulkLines(`{}`, `{"delete":{"_id":"1"}}`)).Want(400, "one JSON object")
	call("POST", "a/_doc", "").Want(400, "one JSON object")
	call("POST", "a/_doc", `{"a":`).Want(400)
	call("PUT", "a/_doc/"+strings.Repeat("x", 513), "{}").Want(400, "512")
	call("PUT", "a/_doc/1?version=1,", "{}").Want(400, "whole number")
	call("POST", "b/_doc", "{}").Want(403, "[b]")
	call("POST", "a/_doc?pipeline=p", "{}").Want(403, "pipeline")

	id := gjson.Get(call("POST", "a/_doc", "{\r\n \"n\": 1\r\n}").Want(201, `"result":"created"`).Body, "_id").Str
	call("PUT", "a/_doc/x%2F%22%0A?version=3&version_type=external", `{"n":2}`).Want(201, `"_id":"x/\"\n"`)
	call("PUT", "a/_create/y?routing=r", `{"n":3}`).Want(201)
	wantSameLines(t, sink.WaitLines(6), []string{
		`{"create":{"_index":"a","_id":"` + id + `"}}`, `{"n":1}`,
		`{"index":{"_index":"a","_id":"x/\"\n","version_type":"external","version":3}}`, `{"n":2}`,
		`{"create":{"_index":"a","routing":"r","_id":"y"}}`, `{"n":3}`,
	})
}

func TestElasticBulkBehindAnEndpoint(t *testing.T) {
	t.Parallel()
	const secret = "0b9f6c1e-52d4-4a7b-9c35-7e1d2f8a6b40"
	own, mirror, plain := testkit.NewSink(t), testkit.NewSink(t), testkit.NewSink(t)
	own.Respond(testkit.Bulk(nil))
	mirror.Respond(testkit.Bulk(nil))
	public := testkit.FreeAddr(t)
	d := testkit.Start(t, fmt.Sprintf(`public_listen: %s
auth: {tokens: [{name: all, token: %s, can: [publish]}, {name: b, token: team-b-has-a-token, can: [publish], ids: [b]}]}
endpoints: [{id: %s, type: log}]
queues:
  - {id: own, url: %q, subscribe: {type: log}, format: elasticsearch, index: own, document_id: none}
  - {id: mirror, url: %q, subscribe: {type: log}, format: elasticsearch, document_id: none}
  - {id: plain, url: %q, subscribe: {type: log}}`, public, shipperToken, secret, own.URL, mirror.URL, plain.URL))
	base := "/publish/" + secret
	body := bulkLines(`{"index":{},"attempts":0}`, `{"n":1}`, `{"update":{"_id":"u"}}`, `{"doc":{"n":2}}`,
		`{"delete":{"_id":"d"}}`)

	for _, path := range []string{"/a/_bulk", "/a/_doc", "/a/_refresh"} {
		d.Post(base+path, body).Want(401)
		d.Post(base+path, body, "Authorization: Bearer team-b-has-a-token").Want(403)
		testkit.Do(t, "POST", "http://"+public+base+path, body, "Authorization: Bearer "+shipperToken).Want(404)
	}
	callElastic(t, d.URL+base+"/", "GET", "").Want(200, `"number":"8.`)
	wantItemStatuses(t, callElastic(t, d.URL+base+"/a/_bulk", "POST", body), "[201,200,200]")
	callElastic(t, d.URL+base+"/a/_doc/x", "PUT", `{"n":3}`).Want(201)

	wantSameLines(t, plain.WaitLines(2), []string{`{"n":1}`, `{"n":3}`})
	for index, sink := range map[string]*testkit.Sink{"own": own, "a": mirror} {
		var got []string
		for _, item := range (testkit.Request{Body: bulkLines(sink.WaitLines(7)...)}).BulkItems() {
			got = append(got, item.Verb+" "+item.Index+" "+item.ID)
		}
		wantSameLines(t, got, []string{
			"index " + index + " ", "update " + index + " u", "delete " + index + " d", "index " + index + " x",
		})
	}
	if strings.Contains(d.Logs(), secret) {
		t.Errorf("the endpoint's id is in the log:\n%s", d.Logs())
	}
}

func TestIndicesHoldOnEveryWayIn(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(testkit.Bulk(nil))
	d := testkit.Start(t, fmt.Sprintf(`endpoints: [{id: in, type: log}]
queues:
  - {id: docs, url: %q, format: elasticsearch, index: "team-{{t}}", indices: [team-a*], subscribe: {type: log}}
  - {id: actions, url: "%[1]s/team-a/_bulk", indices: [team-a*]}`, sink.URL))
	wantItemStatuses(t, d.Post("/queues/docs/_bulk", bulkLines(
		`{"index":{}}`, `{"t":"a"}`, `{"index":{}}`, `{"t":"b"}`, `{"index":{}}`, `{"t":"a"}`,
		`{"delete":{"_index":"team-b","_id":"1"}}`, `{"index":{"_index":"team-a","pipeline":"p"}}`, `{}`,
	)), "[201,403,201,403,403]")
	wantItemStatuses(t, d.Post("/queues/actions/team-b/_bulk", bulkLines(`{"index":{}}`, `{}`)), "[403]")
	wantItemStatuses(t, d.Post("/queues/actions/_bulk?pipeline=p", bulkLines(`{"index":{}}`, `{}`)), "[403]")
	wantItemStatuses(t, d.Post("/publish/in/team-a/_bulk", bulkLines(`{"index":{}}`, `{"t":"b"}`)), "[403]")
	d.Post("/queues/actions", bulkLines(`{"delete":{"_index":"team-b","_id":"1"}}`)).Want(403)
	d.Post("/queues/docs", `{"t":"b"}`).Want(403)
	d.Post("/publish/in", `{"t":"b"}`).Want(204) // Other subscribers may want it.
	d.MustCtl("drain")
	if dead := deadLetterLines(t, d, "docs"); len(dead) != 1 || !strings.Contains(dead[0].Reason, "[team-b]") {
		t.Errorf("the dead letters are %+v", dead)
	}
	if lines := sink.Lines(); len(lines) != 4 || strings.Contains(strings.Join(lines, ""), "team-b") {
		t.Errorf("the destination got %v", lines)
	}
}

func TestShippersLearnWhetherATemplateExists(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	name := search.Index()
	search.Do(http.MethodPut, "/_index_template/"+name, `{"index_patterns":["`+name+`-secret"]}`).Want(200)
	defer search.Do(http.MethodDelete, "/_index_template/"+name, "")
	putPipeline(t, search, name, `{"set":{"field":"secret","value":1}}`)
	for _, path := range []string{"", "/" + name + "/_bulk?pipeline=p"} {
		d := testkit.Start(t, queueConfig(search.URL+path, "format: elasticsearch"))
		ask := func(method, path string) testkit.Response { return testkit.Do(t, method, d.URL+"/queues/q/"+path, "") }
		for _, api := range []string{"_index_template/", "_ingest/pipeline/"} {
			ask("HEAD", api+name).Want(200)
			ask("HEAD", api+name+"-not").Want(404)
			ask("GET", api+name+"-not").Want(404, "resource_not_found_exception")
			for _, asked := range []string{name, "*", "", "%2e%2e%2F_search"} {
				if body := ask("GET", api+asked).Want(200).Body; body != "{}\n" {
					t.Errorf("%s%s: the shipper learnt %s", api, asked, body)
				}
			}
		}
		ask("GET", "_cat/templates/"+name).Want(200, name)
		ask("GET", "_cat/templates/"+name+"-not?format=json").Want(200, "[]")
	}
}
