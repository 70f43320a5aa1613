package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// togetherConfig has every feature. Each reload gives other values to WIDTH and to the end of the URLs.
const togetherConfig = `
queues:
  - {id: plain, url: [SITE/plain/ROUND, SITE/plain/b], max_items: 200, concurrency: WIDTH, compression: gzip,
     retain: 20s, RETRY}
  - {id: keyed, url: SITE/keyed/ROUND, max_items: 200, concurrency: WIDTH, key: key, RETRY}
  - {id: versions, url: SITE/versions/ROUND, format: elasticsearch, index: "logs-{{service}}", id_field: key,
     concurrency: WIDTH, RETRY}
  - {id: search, url: SITE/search/ROUND, format: elasticsearch, index: "logs-{{service|none}}",
     subscribe: {type: "logs*"}, RETRY}
  - {id: errors, url: SITE/errors/ROUND, max_items: 200, subscribe: {type: logs}, where: 'level == "error"', RETRY}
  - {id: scripted, url: SITE/scripted/ROUND, max_items: 200, subscribe: {type: scripted.ROUND}, RETRY}
  - {id: ballast, url: SITE/ballast, format: custom}
endpoints:
  - {id: logs, type: logs, remove: [password], set: {env: test}}
  - {id: otel, type: logs.otel}
subscriptions:
  - id: script
    type: "order.*"
    handler: {name: transmogrify, config: {script: 'function(s, p, data) { publish("scripted.ROUND", [], data) }'}}
inbox:
  retain: 20s
  senders:
    shop: {forward: {url: SITE/forward/ROUND, RETRY}, publish: {type: order.hook}}
websub: {url: "http://hub.example.org/hub", topics: [advice], allow_networks: [127.0.0.1]}
`

// togetherPaths says where each stream must arrive.
var togetherPaths = []streamPath{
	{"plain", "plain"}, {"keyed", "keyed"}, {"shipper", "search"}, {"shipper", "errors"}, {"otel", "search"},
	{"orders", "customer"}, {"orders", "scripted"}, {"push", "websub"},
	{"hooks", "forward"}, {"hooks", "worker"}, {"hooks", "customer"}, {"hooks", "scripted"},
}

// TestAllFeaturesTogether keeps publishers, workers and an operator busy through reloads, kills,
// outages and full storage. The short form meets each fault once, and the long form lasts 15 minutes.
func TestAllFeaturesTogether(t *testing.T) {
	t.Parallel()
	disk := newExt4(t, "512m")
	r := startTogether(t, "auth: {admin_token: "+clusterToken+"}\n", 1, disk.dataDir())
	r.run(disk.hog)
}

// Filling the streams of three servers takes too long for a short form.
func TestLongAllFeaturesTogetherInACluster(t *testing.T) {
	testkit.NeedLong(t)
	t.Parallel()
	c := newTestCluster(t)
	c.Storage = "600MB"
	c.startServers()
	r := startTogether(t, c.config(""), 2)
	r.run(r.fillWithBallast)
}

type together struct {
	t       *testing.T
	ledger  *streamLedger
	site    string
	storage string // the part of the configuration that never changes
	nodes   []*testkit.Daemon
}

func startTogether(t *testing.T, storage string, nodes int, options ...testkit.Option) *together {
	r := &together{t: t, ledger: newStreamLedger(t), storage: storage}
	site := httptest.NewServer(r.ledger)
	t.Cleanup(site.Close)
	r.site = site.URL
	for range nodes {
		r.nodes = append(r.nodes, testkit.Start(t, r.config(0), options...))
	}
	r.nodes[0].MustCtl("stop", "ballast")
	r.nodes[0].MustCtl("websub", "add", "--topic", "advice", "--callback", r.site+"/websub")
	r.replaceSubscription(0)
	return r
}

func (r *together) config(round int) string {
	// The nodes of a cluster reload one after another, so there a handler and its subscribers must agree throughout.
	scripted := fmt.Sprint("scripted.", round)
	if strings.Contains(r.storage, "cluster:") {
		scripted = "scripted"
	}
	return r.storage + strings.NewReplacer(
		"scripted.ROUND", scripted, "SITE", r.site, "ROUND", fmt.Sprint(round),
		"WIDTH", fmt.Sprint([]int{2, 4, 1, 3}[round%4]), "RETRY", "retry: {min: 20ms, max: 500ms}",
	).Replace(togetherConfig)
}

// try makes a request of the first node, which may be down or full. Only a 4xx other than 404 and 429 is a mistake.
func (r *together) try(method, path, body string) (reply testkit.Response, ok bool) {
	reply, err := testkit.Try(r.t, method, r.nodes[0].URL+path, body,
		"Authorization: Bearer "+clusterToken, "Content-Type: application/json")
	passing := reply.Status == http.StatusTooManyRequests || reply.Status == http.StatusNotFound
	if err == nil && (reply.Status/100 == 4 && !passing || reply.Status == http.StatusInternalServerError) {
		r.t.Errorf("%s %s got %d: %.300s", method, path, reply.Status, reply.Body)
	}
	return reply, err == nil && reply.Status/100 == 2 && !strings.Contains(reply.Body, `"errors":true`)
}

func (r *together) replaceSubscription(round int) {
	body := callbackBody(`"order.*"`, fmt.Sprint(r.site, "/customer/", round), `,"retry":{"min":"20ms","max":"500ms"}`)
	testkit.Eventually(r.t, "the subscription to be stored", func() bool {
		_, ok := r.try(http.MethodPut, "/subscription/customer", body)
		return ok
	})
}

// publisher sends a stream in requests of some events each, and repeats each request until it is acknowledged.
type togetherPublisher struct {
	stream, path string
	events       int
	wrap         string // a format for each event
}

var togetherPublishers = []togetherPublisher{
	{"plain", "/queues/plain", 100, "%s\n"},
	{"keyed", "/queues/keyed", 50, "%s\n"},
	{"versions", "/queues/versions", 50, "%s\n"},
	{"shipper", "/publish/logs/_bulk", 50, "{\"index\":{}}\n%s\n"},
	{
		"otel", "/publish/otel/v1/logs", 1,
		`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"stringValue":%q}}]}]}]}`,
	},
	{"orders", "/publish?type=order.paid", 2, "%s\n"},
	{"hooks", "/hooks/shop", 1, "%s"},
	{"push", "/topics?topic=advice", 1, "%s"},
}

// every calls step at a steady pace until the context ends and step reports that it has nothing under way.
func every(ctx context.Context, interval time.Duration, step func() (finished bool)) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for finished := step(); ctx.Err() == nil || !finished; finished = step() {
		<-tick.C
	}
}

func (r *together) publish(ctx context.Context, p togetherPublisher) {
	next := 0
	every(ctx, 100*time.Millisecond, func() bool {
		var body strings.Builder
		for n := next; n < next+p.events; n++ {
			fmt.Fprintf(&body, p.wrap, streamEvent(p.stream, n))
		}
		_, ok := r.try(http.MethodPost, p.path, body.String())
		if ok {
			next += p.events
			r.ledger.acknowledge(p.stream, next)
		}
		return ok || r.t.Failed()
	})
}

// work is an inbox worker.
func (r *together) work() bool {
	var records []ctl.Record
	if reply, ok := r.try(http.MethodPost, "/api/inbox/claim", `{"limit":100,"lease":"2s"}`); ok {
		_ = json.Unmarshal([]byte(reply.Body), &records) // If it fails, the records never arrive.
	}
	for _, record := range records {
		r.ledger.arrive("worker", []byte(record.Body()))
		r.try(http.MethodDelete, fmt.Sprint("/api/inbox/", record.ID), "")
	}
	return true
}

// operate does what an operator would, none of which may cost an event.
func (r *together) operate() bool {
	r.try(http.MethodPost, "/api/queues/plain/dead/replay", `{"all":true}`)
	r.try(http.MethodPost, "/api/queues/plain/resend", `{"since":"2s","where":"key == 3"}`)
	r.try(http.MethodPost, "/api/queues/keyed/remove", `{"where":"level == \"junk\""}`)
	r.try(http.MethodGet, "/api/queues", "")
	r.try(http.MethodGet, "/metrics", "")
	return true
}

// fillWithBallast publishes to a stopped queue until the storage is full.
func (r *together) fillWithBallast() (free func()) {
	noise := queuetest.Noise(1, 4<<20)
	for size := len(noise); size > 4<<10; {
		if _, ok := r.try(http.MethodPost, "/queues/ballast", noise[:size]); !ok {
			size /= 4
		}
	}
	return func() {
		testkit.Eventually(r.t, "the ballast to be cleared", func() bool {
			return r.nodes[0].Ctl("clear", "ballast").Code == 0
		})
	}
}

// run goes through the faults in rounds. Their lengths only shape the load: no outcome depends on them.
func (r *together) run(fill func() (free func())) {
	ctx, stop := context.WithCancel(r.t.Context())
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	for _, p := range togetherPublishers {
		busy.Go(func() { r.publish(ctx, p) })
	}
	busy.Go(func() { every(ctx, 200*time.Millisecond, r.work) })
	busy.Go(func() { every(ctx, time.Second, r.operate) })

	pause := func() { time.Sleep(time.Duration(testkit.Size(300, 3000)) * time.Millisecond) }
	end := time.Now().Add(time.Duration(testkit.Size(0, 15)) * time.Minute)
	for round := 1; !r.t.Failed() && (round == 1 || time.Now().Before(end)); round++ {
		r.faults(round, fill, pause)
	}
	stop()
	busy.Wait()

	var missing string
	if !proc.Poll(2*proc.Patience, func() bool {
		r.work()
		r.try(http.MethodPost, "/api/queues/plain/dead/replay", `{"all":true}`)
		missing = r.ledger.missing(togetherPaths)
		return missing == ""
	}) {
		r.t.Errorf("%s\n%s", missing, r.nodes[0].Ctl("status").Stdout)
	}
	r.t.Log(r.ledger.summary())
	for _, node := range r.nodes {
		if strings.Contains(node.Logs(), "damage") {
			r.t.Error("a node has found damage")
		}
	}
}

// faults lets them overlap: a reload and a kill each meet a backlog, and every other kill meets full storage.
func (r *together) faults(round int, fill func() (free func()), pause func()) {
	r.ledger.blocked.Store(true)
	pause()
	r.ledger.down.Store(true)
	pause()
	for _, node := range r.nodes {
		node.Reload(r.config(round))
	}
	r.replaceSubscription(round)
	r.ledger.down.Store(false)
	r.nodes[round%len(r.nodes)].Crash()
	pause()
	free := fill()
	pause()
	if round%2 == 1 {
		r.nodes[0].Crash()
	}
	r.ledger.blocked.Store(false)
	pause()
	free()
	pause()
}
