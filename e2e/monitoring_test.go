package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// scrapeSeries returns the value of each series, by its name and labels as they are printed.
func scrapeSeries(d *testkit.Daemon) map[string]float64 {
	all := map[string]float64{}
	for line := range strings.Lines(d.Admin("GET", "/metrics", "").Want(200).Body) {
		if space := strings.LastIndexByte(line, ' '); line[0] != '#' {
			all[line[:space]], _ = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
		}
	}
	return all
}

func awaitSeries(t *testing.T, d *testkit.Daemon, want map[string]float64) {
	t.Helper()
	testkit.EventuallyEqual(t, "what differs", "", func() (differs string) {
		all := scrapeSeries(d)
		for name, value := range want {
			if got, ok := all["bulkhub_"+name]; !ok || got != value {
				differs += fmt.Sprintf("\n%s is %v (present: %v), not %v", name, got, ok, value)
			}
		}
		return differs
	})
}

func TestMetricsFollowAQueue(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, queueConfig(sink.URL+"/?key=hush-hush", "concurrency: 2, retry: {min: 1h, max: 1h}"))
	d.Publish("q", testkit.Events(0, 4)...)
	d.WaitCount("q", 0)
	sink.SetStatus(http.StatusBadRequest)
	d.Publish("q", testkit.Events(0, 2)...)
	d.WaitCount("q", 0)
	sink.SetStatus(http.StatusServiceUnavailable)
	d.Publish("q", testkit.Events(0, 6)...)
	awaitSeries(t, d, map[string]float64{`failing_subqueues{queue="q"}`: 2})
	d.MustCtl("stop", "q.2")
	d.MustCtl("pop", "q.2")
	d.Post("/queues/q", "{").Want(400)
	d.Post("/queues/made-up", "{}").Want(404)
	d.Post("/queues/q", "{}", "Host: elsewhere").Want(401)
	d.Get("/api/queues").Want(401) // No publisher's.
	awaitSeries(t, d, map[string]float64{
		`items_published_total{queue="q"}`:                12,
		`items_delivered_total{queue="q"}`:                4,
		`items_rejected_total{queue="q"}`:                 2,
		`items_removed_total{queue="q"}`:                  1,
		`waiting_items{queue="q"}`:                        5,
		`waiting_bytes{queue="q"}`:                        5 * 7,
		`dead_letters{queue="q"}`:                         2,
		`subqueues{queue="q",state="running"}`:            1,
		`subqueues{queue="q",state="stopped"}`:            1,
		`requests_sent_total{queue="q",subqueue="q.2"}`:   2,
		`requests_failed_total{queue="q",subqueue="q.2"}`: 2,
		`request_seconds_count{queue="q"}`:                8,
		`publish_refusals_total{code="invalid"}`:          1,
		`publish_refusals_total{code="not_found"}`:        1,
		`publish_refusals_total{code="unauthorized"}`:     1,
		`ready`:                             1,
		`delivery_seconds_count{queue="q"}`: 4,
	})
	all := scrapeSeries(d)
	for _, name := range []string{
		`bulkhub_oldest_item_age_seconds{queue="q"}`,
		`bulkhub_disk_bytes{queue="q"}`,
		`bulkhub_sync_seconds_count{queue="q"}`,
		"go_goroutines",
	} {
		if all[name] <= 0 {
			t.Errorf("%s is %v", name, all[name])
		}
	}
	d.Get("/readyz").Want(200)

	d.Reload("queues: []")
	awaitSeries(t, d, map[string]float64{`subqueues{queue="q",state="orphaned"}`: 2})
	d.MustCtl("dead", "purge", "q", "--all")
	d.MustCtl("clear", "q", "--all")
	testkit.Eventually(t, "the queue's series to go", func() bool {
		return !strings.Contains(d.Get("/metrics").Want(200).Body, `queue="q"`)
	})
	for name := range all {
		if strings.Contains(name, "hush-hush") || strings.Contains(name, "made-up") {
			t.Errorf("there is a series %s", name)
		}
	}
}

func TestMetricsAreThinForManySubscriptions(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := fmt.Sprintf("queues: [{id: idle, url: %q}]\nendpoints: [{id: in, type: t7}]\nsubscriptions:\n", sink.URL)
	for i := range 300 {
		config += fmt.Sprintf(
			"  - {id: s%d, type: t%[1]d, handler: {name: pass-through, config: {callback: %q}}}\n", i, sink.URL)
	}
	d := testkit.Start(t, config)
	sink.SetStatus(http.StatusBadGateway)
	d.Post("/publish/in", "{}").Want(204)
	awaitSeries(t, d, map[string]float64{
		`waiting_items{queue="idle"}`:   0,
		`waiting_items{queue="s7"}`:     1,
		`failing_subqueues{queue="s7"}`: 1,
	})
	for name := range scrapeSeries(d) {
		if strings.Contains(name, `queue="s8"`) {
			t.Errorf("an idle subscription has %s", name)
		}
	}
}

func TestMonitoringAccessAndNames(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, `
public_listen: 127.0.0.1:0
auth: {publish_token: only-for-publishing}
inbox: {}
websub: {url: "http://127.0.0.1/hub", topics: [news]}
queues: [{id: q, url: "http://127.0.0.1:1/logs", format: elasticsearch, max_size: 100MiB}]
`)
	for path, status := range map[string]int{"/healthz": 200, "/readyz": 200, "/metrics": 404} {
		testkit.Do(t, "GET", d.PublicURL+path, "").Want(status)
	}
	d.Get("/metrics").Want(401)
	d.Post("/hooks/ci", "x").Want(200)
	d.Admin("POST", "/queues/q/_bulk", "{\"create\":{}}\nnot JSON\n").Want(200)
	metrics := d.Get("/metrics", "Authorization: Bearer only-for-publishing").Want(200).Body

	for _, file := range []string{"../examples/prometheus/alerts.yml", "../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		names := regexp.MustCompile(`bulkhub_\w+`).FindAllString(string(text), -1)
		if err != nil || names == nil {
			t.Fatalf("no metrics in %s: %v", file, err)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^` + name + `(_count)?[{ ]`).MatchString(metrics) {
				t.Errorf("%s names %s, which hubd does not report", file, name)
			}
		}
	}
}
