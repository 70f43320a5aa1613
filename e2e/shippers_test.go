package e2e

import (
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

// Each shipper sends a third of its events before an outage of OpenSearch, a
// third during it and a third after it. The long form kills a server of its own.
func TestShippersRideOutAnOutage(t *testing.T) {
	t.Parallel()
	shippers := map[string]shipper{"go-elasticsearch": goElasticsearch, "opensearch-go": goOpenSearch, "rsyslog": rsyslog}
	if os.Getenv("BULKHUB_FLUENT_BIT") != "" { // Debian and conda-forge have no package of it.
		shippers["fluent-bit"] = fluentBit
	}
	search, destination, fail, restore := searchWithOutage(t)
	prefix, third := search.Index()+"-", testkit.Size(500, 20_000)
	d := testkit.Start(t, fmt.Sprintf("auth: {publish_token: %s}\nqueues: [{id: logs, format: elasticsearch, retry: {max: 1s}, url: %q}]", shipperToken, destination))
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
			stats := search.Do(http.MethodPost, "/"+prefix+name+"/_search", `{"size":0,"aggs":{"n":{"sum":{"field":"n"}}}}`).Want(http.StatusOK)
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
		elastictransport.WithURLs(address), elastictransport.WithServiceToken(shipperToken), elastictransport.WithCompression())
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
  action(type="omelasticsearch" server=%q uid="any" pwd=%q searchIndex=%q template="raw" bulkmode="on" action.resumeRetryCount="-1")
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
