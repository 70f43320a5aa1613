//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func TestLongDeliveryGoesOnWithoutAnyOneOfThreeOpenSearchNodes(t *testing.T) {
	testkit.NeedLong(t)
	cluster, err := proc.StartOpenSearchCluster(testkit.NeedEnv(t, "BULKHUB_OPENSEARCH_HOME"), 3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Close() })
	await := func(what string, cond func() bool) {
		t.Helper()
		began := time.Now()
		if !proc.Poll(3*time.Minute, cond) {
			t.Fatalf("gave up waiting for %s", what)
		}
		t.Logf("%s took %v", what, time.Since(began).Round(time.Millisecond))
	}
	succeeds := func(method, url string) bool {
		r, err := testkit.Try(t, method, url, "")
		return err == nil && r.Status == http.StatusOK
	}
	isWhole := func() bool {
		return succeeds(http.MethodGet, cluster[0].URL+"/_cluster/health?wait_for_status=green&wait_for_nodes=3&timeout=5s")
	}
	await("the cluster", isWhole)
	testkit.Do(t, http.MethodPut, cluster[0].URL+"/logs", `{"settings":{"number_of_shards":3,"number_of_replicas":1}}`,
		"Content-Type: application/json").Want(http.StatusOK)

	d := testkit.Start(t, fmt.Sprintf("queues:\n  - {id: q, url: [%q, %q, %q], format: elasticsearch, index: logs, "+
		"max_items: 100, concurrency: 2, timeout: 5s, retry: {max: 2s}}\n", cluster[0].URL, cluster[1].URL, cluster[2].URL))
	const eventsInFault = 3000
	published := 0
	deliverDuring := func(fault string, begin func()) {
		await("all three nodes", isWhole)
		before := deliveryStatus(t, d, "q").Counters.Delivered
		d.Publish("q", testkit.Events(published, eventsInFault/2)...)
		testkit.Eventually(t, "delivery", func() bool { return deliveryStatus(t, d, "q").Counters.Delivered > before })
		begin()
		d.Publish("q", testkit.Events(published+eventsInFault/2, eventsInFault/2)...)
		published += eventsInFault
		await("delivery with "+fault, func() bool {
			return deliveryStatus(t, d, "q").Counters.Delivered == uint64(published)
		})
		t.Logf("the nodes are %+v", deliveryStatus(t, d, "q").Nodes)
	}
	for i, node := range cluster {
		deliverDuring(fmt.Sprintf("node %d frozen", i), func() { node.Signal(syscall.SIGSTOP) })
		node.Signal(syscall.SIGCONT)
	}
	for i, node := range cluster {
		deliverDuring(fmt.Sprintf("node %d killed", i), func() { node.Stop(os.Kill) })
		if err := node.Start(); err != nil {
			t.Fatal(err)
		}
	}

	await("all three nodes", isWhole)
	await("a refresh", func() bool { return succeeds(http.MethodPost, cluster[0].URL+"/logs/_refresh") })
	count := testkit.Do(t, http.MethodGet, cluster[0].URL+"/logs/_count", "").Want(http.StatusOK)
	if got := gjson.Get(count.Body, "count").Int(); got != int64(published) || deliveryStatus(t, d, "q").Dead > 0 {
		t.Fatalf("%d of %d events are indexed; %+v", got, published, deliveryStatus(t, d, "q"))
	}
}
