package e2e

import (
	"fmt"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestDashboardAndMetricsInACluster(t *testing.T) {
	t.Parallel()
	tab, sink, c := newBrowser(t), testkit.NewSink(t), startTestCluster(t)
	config := fmt.Sprintf("queues: [{id: q, url: %q, concurrency: 2}]", sink.URL)
	a, b := c.node(config), c.node(config)
	awaitSpread(t, "q", a, b)

	tab.open(b.URL + a.MustCtl("ui")[len(a.URL):])
	tab.sees("footer", b.name())
	tab.sees("td", a.name())
	tab.fits("cluster")
	tab.click("a.name", "q")
	tab.click(".heading button", "Stop")
	tab.sees("h1", "Stopped")
	a.publish("q", testkit.Events(0, 6)...)
	for _, n := range []clusterNode{a, b} {
		awaitSeries(t, n.Daemon, map[string]float64{`waiting_items{queue="q"}`: 3, `subqueues{queue="q",state="stopped"}`: 1})
	}
	_, fromA := scrapeSeries(a.Daemon)[`bulkhub_dead_letters{queue="q"}`]
	_, fromB := scrapeSeries(b.Daemon)[`bulkhub_dead_letters{queue="q"}`]
	if fromA == fromB {
		t.Errorf("dead letters are reported by both nodes or by neither: %v", fromA)
	}
}
