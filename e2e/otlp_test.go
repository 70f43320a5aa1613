package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const (
	otlpInJSON     = "Content-Type: application/json"
	otlpInProtobuf = "Content-Type: application/x-protobuf"
)

// otlpJSON returns a request that holds log records.
func otlpJSON(records ...string) string {
	return `{"resourceLogs":[{"scopeLogs":[{"logRecords":[` + strings.Join(records, ",") + `]}]}]}`
}

// otlpLogger logs numbered records. It is configured by the standard environment variables alone. Its attributes
// collide, and change their type from one record to the next.
const otlpLogger = `
const [exporterModule, first, count] = process.argv.slice(1);
const { LoggerProvider, BatchLogRecordProcessor } = require('@opentelemetry/sdk-logs');
const { OTLPLogExporter } = require(exporterModule);
const processor = new BatchLogRecordProcessor({ exporter: new OTLPLogExporter(), maxQueueSize: Number(count) });
const provider = new LoggerProvider({ processors: [processor] });
const logger = provider.getLogger('checkout', '1.2.3');
const values = ['2027-01-02', 200, 'n/a', true, { a: { b: 1 } }, [1, 2], 1.5, '', [{ a: 1 }]];
(async () => {
  for (let n = Number(first); n < Number(first) + Number(count); n++) {
    const value = values[n % values.length];
    const attributes = { n, value, [n % 2 ? 'code.function' : 'code.function.name']: 'pay', 'a..b.': 1 };
    logger.emit({ severityNumber: 9, severityText: 'INFO', body: value, attributes });
    if (n % 500 == 499) await provider.forceFlush();
  }
  await provider.shutdown();
})();
`

// Each SDK sends a third of its records before an outage of OpenSearch, a third during it and a third after it.
func TestOpenTelemetrySDKsRideOutAnOutage(t *testing.T) {
	t.Parallel()
	node := testkit.Need(t, "node")
	modules := filepath.Dir(filepath.Dir(testkit.NeedNodeModule(t, "@opentelemetry/sdk-logs")))
	search, destination, fail, restore := searchWithOutage(t)
	prefix, third := search.Index(), testkit.Size(200, 10_000)
	const token = "a-token-of-some-length"
	d := testkit.Start(t, fmt.Sprintf(`
auth: {publish_token: %s}
endpoints: [{id: logs, type: log}]
queues:
  - {id: proto, format: elasticsearch, index: %[2]s-proto, retry: {max: 1s}, url: %[3]q}
  - {id: http, format: elasticsearch, index: %[2]s-http, retry: {max: 1s}, url: %[3]q, subscribe: {type: log}}`,
		token, prefix, destination))
	paths := map[string]string{"proto": "/queues/proto", "http": "/publish/logs"} // The http exporter sends JSON.

	send := func(first int) {
		t.Helper()
		for name, path := range paths {
			exporter := testkit.NeedNodeModule(t, "@opentelemetry/exporter-logs-otlp-"+name)
			r := testkit.Command{
				Path: node,
				Args: []string{"-e", otlpLogger, exporter, strconv.Itoa(first), strconv.Itoa(third)},
				Env: []string{
					"NODE_PATH=" + modules,
					"OTEL_EXPORTER_OTLP_ENDPOINT=" + d.URL + path,
					"OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20" + token,
					"OTEL_EXPORTER_OTLP_COMPRESSION=gzip",
				},
			}.Run(t)
			if r.Code != 0 {
				t.Fatalf("%s: %+v", name, r)
			}
		}
	}
	arrived := func(n int) {
		t.Helper()
		for name := range paths {
			search.WaitCount(prefix+"-"+name, n)
			const query = `{"size":0,"aggs":{"n":{"terms":{"field":"attributes.n.keyword","min_doc_count":2}}}}`
			repeated := search.Do(http.MethodPost, "/"+prefix+"-"+name+"/_search", query).Want(http.StatusOK)
			if buckets := gjson.Get(repeated.Body, "aggregations.n.buckets").Raw; buckets != "[]" {
				t.Errorf("%s: indexed more than once: %s", name, buckets)
			}
			wantCounters(t, d, name, "rejected=0", "published="+strconv.Itoa(n))
		}
	}

	send(0)
	arrived(third)
	fail()
	send(third)
	for name := range paths {
		d.WaitCount(name, third)
		testkit.Eventually(t, "a failed delivery", func() bool { return d.Ctl("last-error", name).Code == 0 })
	}
	restore()
	send(2 * third)
	arrived(3 * third)
}

// Whatever comes first in a field of an index with no template, text must still fit it.
func TestOTLPValuesNeverFixAFieldsType(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.Index()
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, format: elasticsearch, index: %s, url: %q}]", index, search.URL))
	var first, second []string
	attribute := func(key, value string) string { return fmt.Sprintf(`{"key":%q,"value":%s}`, key, value) }
	values := []string{`{"intValue":1}`, `{"doubleValue":"NaN"}`, `{"boolValue":true}`, `{"bytesValue":"AA=="}`, `{}`,
		`{"kvlistValue":{}}`, `{"kvlistValue":{"values":[{"key":"","value":{"intValue":1}}]}}`,
		`{"arrayValue":{"values":[{"stringValue":"2027-01-02"},{"intValue":1},{"kvlistValue":{}}]}}`}
	for _, date := range []string{
		"2027-01", "2027-01-02", "2027-01-02T", "2027T10", "2027-01-02T10:00:00.123Z", "2027-01-02T10:00:00,5+0100",
		"2027-01-02T10:00:00Europe/Paris", "2027/01/02", "2027/01/02 10:00:00", "-2027-01-02", "+12027/01/02",
	} {
		values = append(values, fmt.Sprintf(`{"stringValue":%q}`, date))
	}
	const text = `{"stringValue":"n/a"}`
	for i, value := range values {
		first = append(first, attribute(fmt.Sprint("a", i), value))
		second = append(second, attribute(fmt.Sprint("a", i), text), attribute(fmt.Sprint("a", i, ".b"), text))
	}
	for _, key := range []string{"", " ", ".", "_id", "x.y", "x@y", "x.y", "\t"} {
		second = append(second, attribute(key, text))
	}
	for i, attributes := range [][]string{first, second} {
		record := fmt.Sprintf(`{"body":{"stringValue":%q},"attributes":[%s]}`,
			[]string{"2027-01-02", "text"}[i], strings.Join(attributes, ","))
		d.Post("/queues/q/v1/logs", otlpJSON(record), otlpInJSON).Want(http.StatusOK)
		d.MustCtl("drain", "q")
		if dead := d.MustCtl("dead", "list", "q", "--json"); dead != "" {
			t.Fatal(dead)
		}
	}
	search.WaitCount(index, 2)
}

func TestOTLPRefusals(t *testing.T) {
	t.Parallel()
	const secretID = "0b8f3c1e-6d2a-4c57-9e41-7a5b2d9c8e10"
	d := testkit.Start(t, fmt.Sprintf(`
max_request_size: 64KiB
public_listen: 127.0.0.1:0
endpoints: [{id: named, type: log}, {id: %s, type: log}]
queues:
  - {id: q, subscribe: {type: log}, %[2]s/}
  - {id: relay, format: custom, %[2]s/}
  - {id: full, max_size: 4KiB, %[2]s/}`, secretID, heldQueue))
	one := otlpJSON(`{"body":{"stringValue":"hello"}}`)

	d.Post("/queues/q/v1/logs", `{"resourceLogs":[`, otlpInJSON).Want(http.StatusBadRequest, `"code":3`, "line 1")
	d.Post("/queues/q/v1/logs", one, "Content-Type: text/plain").Want(http.StatusUnsupportedMediaType, "x-protobuf")
	d.Post("/queues/none/v1/logs", one, otlpInJSON).Want(http.StatusNotFound, `"code":5`)
	d.Post("/queues/q/v1/traces", "", otlpInJSON).Want(http.StatusNotFound, "logs only")
	d.Post("/queues/q/v1/logs", strings.Repeat(" ", 70_000), otlpInJSON).Want(http.StatusRequestEntityTooLarge, `"code":8`)
	r := d.Post("/queues/q/v1/logs", "\x0a\x05ab", otlpInProtobuf).Want(http.StatusBadRequest, "cut short")
	if !strings.HasPrefix(r.Body, "\x08\x03\x12") || r.Header.Get("Content-Type") != "application/x-protobuf" {
		t.Errorf("%q as %s is no google.rpc.Status", r.Body, r.Header.Get("Content-Type"))
	}

	d.Post("/queues/q", one, otlpInJSON).Want(http.StatusBadRequest, "/queues/q/v1/logs")
	d.Post("/queues/q/", "\x0a\x00", otlpInProtobuf).Want(http.StatusBadRequest, "/queues/q/v1/logs")
	d.Post("/publish/named", one, otlpInJSON).Want(http.StatusBadRequest, "/publish/named/v1/logs")
	d.Post("/queues/relay", "\x0a\x00", otlpInProtobuf).Want(http.StatusAccepted)
	d.WaitCount("q", 0)

	public := func(id string) testkit.Response {
		return testkit.Do(t, http.MethodPost, d.PublicURL+"/publish/"+id+"/v1/logs", one, otlpInJSON)
	}
	public("named").Want(http.StatusNotFound)
	public(secretID).Want(http.StatusOK, "{}")
	d.WaitCount("q", 1)

	testkit.Eventually(t, "a full queue", func() bool {
		r = d.Post("/queues/full/v1/logs", one, otlpInJSON)
		return r.Status != http.StatusOK
	})
	r.Want(http.StatusServiceUnavailable, `"code":14`)
	if r.Header.Get("Retry-After") == "" {
		t.Error("a full queue gives no Retry-After")
	}
}
