package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v9/esapi"
	"github.com/opensearch-project/opensearch-go/v4"
	"github.com/opensearch-project/opensearch-go/v4/opensearchapi"
	"github.com/opensearch-project/opensearch-go/v4/opensearchutil"
	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const shipperToken = "a-token-of-some-length"

// shipper starts a program or a library that takes address for a cluster. It
// returns a function that hands it events, each a JSON object, for the index.
type shipper func(t *testing.T, address *url.URL, index string) func(events []string)

// numberFields says where the shippers that wrap an event put its number.
var numberFields = map[string]string{"winston": "fields.n", "otel-exporter": "attributes.n"}

// Each shipper sends a third of its events before an outage of OpenSearch, a
// third during it and a third after it. The long form kills a server of its own.
func TestShippersRideOutAnOutage(t *testing.T) {
	t.Parallel()
	shippers := map[string]shipper{
		"go-elasticsearch": goElasticsearch, "opensearch-go": goOpenSearch, "rsyslog": rsyslog,
		"elasticsearch-js": nodeShipper("@elastic/elasticsearch", "client.js"),
		"winston":          nodeShipper("winston-elasticsearch", "winston.js"),
		"otel-exporter":    otelExporter,
	}
	if os.Getenv("BULKHUB_FLUENT_BIT") != "" { // Debian and conda-forge have no package of it.
		shippers["fluent-bit"] = fluentBit
	}
	search, destination, fail, restore := searchWithOutage(t)
	prefix, third := search.Index()+"-", testkit.Size(500, 20_000)
	d := testkit.Start(t, fmt.Sprintf(`auth: {publish_token: %s}
queues: [{id: logs, format: elasticsearch, retry: {max: 1s}, url: %q}]`, shipperToken, destination))
	address, _ := url.Parse(d.URL + "/queues/logs")
	var started []func([]string)
	for name, start := range shippers {
		started = append(started, start(t, address, prefix+name))
	}
	ship := func(first int) {
		for _, send := range started {
			send(testkit.Events(first, third))
		}
	}
	arrived := func(n int) {
		t.Helper()
		for name := range shippers {
			search.WaitCount(prefix+name, n)
			query := fmt.Sprintf(`{"size":0,"aggs":{"n":{"sum":{"field":%q}}}}`, cmp.Or(numberFields[name], "n"))
			stats := search.Do(http.MethodPost, "/"+prefix+name+"/_search", query).Want(http.StatusOK)
			if sum := gjson.Get(stats.Body, "aggregations.n.value").Int(); sum != int64(n*(n-1)/2) {
				t.Errorf("%s: the index does not hold each of %d events once: their numbers add up to %d", name, n, sum)
			}
		}
		d.WaitCount("logs", 0)
	}

	ship(0)
	arrived(third)
	fail()
	ship(third)
	d.WaitCount("logs", len(shippers)*third)
	testkit.Eventually(t, "a failed delivery", func() bool { return d.Ctl("last-error", "logs").Code == 0 })
	restore()
	ship(2 * third)
	arrived(3 * third)
}

func searchWithOutage(t *testing.T) (search *testkit.Search, address string, fail, restore func()) {
	if testkit.Long() {
		own := testkit.StartOpenSearch(t)
		return own.Search, own.URL, own.Kill, own.Start
	}
	search = testkit.OpenSearch(t)
	behind, _ := url.Parse(search.URL)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return search, server.URL, func() { down.Store(true) }, func() { down.Store(false) }
}

// goElasticsearch uses the client's API and transport without its root package,
// which brings a thousand more to compile. It makes the root's product check itself.
func goElasticsearch(t *testing.T, address *url.URL, index string) func([]string) {
	transport, err := elastictransport.NewClient(
		elastictransport.WithURLs(address), elastictransport.WithServiceToken(shipperToken),
		elastictransport.WithCompression())
	if err != nil {
		t.Fatal(err)
	}
	call := func(request esapi.Request) gjson.Result {
		resp, err := request.Do(t.Context(), transport)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err != nil || resp.IsError() || resp.Header.Get("X-Elastic-Product") != "Elasticsearch" {
			t.Fatalf("%v: %s %v %s", err, resp.Status(), resp.Header, body)
		}
		return gjson.ParseBytes(body)
	}
	call(esapi.PingRequest{})
	call(esapi.InfoRequest{})
	return func(events []string) {
		const action = "{\"index\":{}}\n"
		reply := call(esapi.BulkRequest{
			Index: index, Body: strings.NewReader(action + strings.Join(events, "\n"+action) + "\n"),
			Header: http.Header{"Content-Type": {"application/vnd.elasticsearch+x-ndjson; compatible-with=9"}},
		})
		if reply.Get("errors").Bool() || reply.Get("items.#").Int() != int64(len(events)) {
			t.Fatalf("the reply is %.500s", reply)
		}
	}
}

func goOpenSearch(t *testing.T, address *url.URL, index string) func([]string) {
	client, err := opensearchapi.NewClient(opensearchapi.Config{Client: opensearch.Config{
		Addresses: []string{address.String()}, Username: "any", Password: shipperToken,
	}})
	if err == nil {
		t.Cleanup(func() { _ = client.Close() })
		_, err = client.Info(t.Context(), nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return func(events []string) {
		indexer, err := opensearchutil.NewBulkIndexer(opensearchutil.BulkIndexerConfig{
			Client: client, Index: index, FlushBytes: 4096,
			OnError: func(_ context.Context, err error) { t.Error(err) },
		})
		for i := 0; err == nil && i < len(events); i++ {
			err = indexer.Add(t.Context(), opensearchutil.BulkIndexerItem{Action: "create", Body: strings.NewReader(events[i])})
		}
		if err == nil {
			err = indexer.Close(t.Context())
		}
		if err != nil {
			t.Fatal(err)
		}
		if stats := indexer.Stats(); stats.NumCreated != uint64(len(events)) || stats.NumFailed > 0 {
			t.Fatalf("the indexer counts %+v", stats)
		}
	}
}

func rsyslog(t *testing.T, address *url.URL, index string) func([]string) {
	program, dir := testkit.Need(t, "rsyslogd"), testkit.TempDir(t)
	if modules, _ := filepath.Glob("/usr/lib/*/rsyslog/omelasticsearch.so"); modules == nil {
		testkit.Missing(t, "rsyslog-elasticsearch is not installed")
	}
	listen := testkit.FreeAddr(t)
	host, port, _ := net.SplitHostPort(listen)
	config := writeShipperConfig(t, dir, fmt.Sprintf(`global(workDirectory=%q)
module(load="imptcp")
module(load="omelasticsearch")
template(name="raw" type="string" string="%%rawmsg%%")
ruleset(name="ship") {
  action(type="omelasticsearch" server=%q uid="any" pwd=%q searchIndex=%q
         template="raw" bulkmode="on" action.resumeRetryCount="-1")
}
input(type="imptcp" address=%q port=%q ruleset="ship")
`, dir, address, shipperToken, index, host, port))
	testkit.Command{Path: program, Args: []string{"-n", "-f", config, "-i", "NONE"}}.Start(t)
	return linesTo(t, listen)
}

func fluentBit(t *testing.T, address *url.URL, index string) func([]string) {
	listen := testkit.FreeAddr(t)
	host, port, _ := net.SplitHostPort(listen)
	config := writeShipperConfig(t, testkit.TempDir(t), fmt.Sprintf(`[SERVICE]
  flush 0.2
[INPUT]
  name tcp
  listen %s
  port %s
[OUTPUT]
  name es
  match *
  host %s
  port %s
  path %s
  http_user any
  http_passwd %s
  index %s
`, host, port, address.Hostname(), address.Port(), address.Path, shipperToken, index))
	testkit.Command{Path: os.Getenv("BULKHUB_FLUENT_BIT"), Args: []string{"-c", config}}.Start(t)
	return linesTo(t, listen)
}

// runShipper returns a function that runs a program once for each lot of events, which it reads as lines.
func runShipper(t *testing.T, command testkit.Command) func([]string) {
	return func(events []string) {
		command.Stdin = strings.NewReader(strings.Join(events, "\n") + "\n")
		if result := command.Run(t); result.Code != 0 {
			t.Fatalf("%s: %+v", command, result)
		}
	}
}

func nodeShipper(module, script string) shipper {
	return func(t *testing.T, address *url.URL, index string) func([]string) {
		testkit.NeedNodeModule(t, module)
		return runShipper(t, testkit.Command{
			Path: testkit.Need(t, "node"),
			Args: []string{filepath.Join("testdata", "shippers", script), address.String(), shipperToken, index},
			Env:  []string{"NODE_PATH=" + testkit.NeedEnv(t, "BULKHUB_NODE_MODULES")},
		})
	}
}

// otelExporter runs the program that is built from testdata/otelexporter.
func otelExporter(t *testing.T, address *url.URL, index string) func([]string) {
	return runShipper(t, testkit.Command{
		Path: testkit.NeedEnv(t, "BULKHUB_OTEL_EXPORTER"), Args: []string{address.String(), shipperToken, index},
	})
}

// Fluentd's output uses this transport, and has it ask for the cluster's nodes every 10,000 requests.
func TestFluentdsTransportGoesOnAfterSniffing(t *testing.T) {
	t.Parallel()
	ruby := testkit.Need(t, "ruby")
	if (testkit.Command{Path: ruby, Args: []string{"-e", `require "elasticsearch/transport"`}}).Run(t).Code != 0 {
		testkit.Missing(t, "ruby-elasticsearch-transport is not installed")
	}
	sink := testkit.NewSink(t)
	sink.Respond(testkit.Bulk(nil))
	d := testkit.Start(t, queueConfig(sink.URL, "format: elasticsearch, index: logs"))
	sniffAfter := testkit.Size(20, 10_000)
	script := filepath.Join("testdata", "shippers", "transport.rb")
	command := testkit.Command{Path: ruby, Args: []string{script, d.URL + "/queues/q", strconv.Itoa(sniffAfter)}}
	runShipper(t, command)(testkit.Events(0, sniffAfter+10))
	d.MustCtl("drain")
	if got := len(sink.Lines()) / 2; got != sniffAfter+10 {
		t.Errorf("%d events of %d arrived", got, sniffAfter+10)
	}
}

func writeShipperConfig(t *testing.T, dir, text string) string {
	path := filepath.Join(dir, "shipper.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// linesTo waits for a TCP listener, and returns a function that sends it events as lines.
func linesTo(t *testing.T, address string) func([]string) {
	var conn net.Conn
	testkit.Eventually(t, "the shipper to listen", func() bool {
		conn, _ = net.Dial("tcp", address)
		return conn != nil
	})
	t.Cleanup(func() { _ = conn.Close() })
	return func(events []string) {
		if _, err := io.WriteString(conn, strings.Join(events, "\n")+"\n"); err != nil {
			t.Fatal(err)
		}
	}
}
