package e2e

import (
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// checkClusterNodes operates a queue that is spread over two nodes, and reads their metrics.
func checkClusterNodes(t *testing.T, d *dashboard) {
	const config = "queues: [{id: q, url: SINK, concurrency: 2}]"
	d.start(config)
	a, b := clusterNode{d.hubd, t}, clusterNode{testkit.Start(t, d.config(config)), t}
	awaitSpread(t, "q", a, b)

	d.open(b.URL + strings.TrimPrefix(a.MustCtl("ui"), a.URL))
	d.sees("footer", b.name())
	d.sees("td", a.name())
	d.inspect("nodes")
	d.click("a.name", "q")
	d.click(".heading button", "Stop")
	d.sees("h1", "Stopped")
	a.publish("q", testkit.Events(0, 6)...)
	for _, n := range []clusterNode{a, b} {
		awaitSeries(t, n.Daemon, map[string]float64{
			`waiting_items{queue="q"}`: 3, `subqueues{queue="q",state="stopped"}`: 1,
		})
	}
	_, fromA := scrapeSeries(a.Daemon)[`bulkhub_dead_letters{queue="q"}`]
	_, fromB := scrapeSeries(b.Daemon)[`bulkhub_dead_letters{queue="q"}`]
	if fromA == fromB {
		t.Errorf("dead letters are reported by both nodes or by neither: %v", fromA)
	}
	d.inspect("subqueues")

	// A command through one node takes the items that the other holds too.
	d.click(".tabs a", "Waiting")
	d.search("where", "n < 4")
	d.click("button", "Remove these")
	d.confirm("Remove 4 waiting items?", "Removed 4 waiting items")
	d.awaitCounts("q", 2, 0)
}
