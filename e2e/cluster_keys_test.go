package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
)

func TestClusterKeepsKeysTogetherThroughARollingReload(t *testing.T) {
	t.Parallel()
	const users = 12
	sink, server := testkit.NewSink(t), clustertest.Start(t)
	config := func(keys string) string {
		return fmt.Sprintf("auth: {admin_token: %s}\ncluster: {nats: [%q], replicas: 1}\nqueues: [{id: q, url: %q, %s}]",
			clusterToken, server.URL, sink.URL, keys)
	}
	var nodes []clusterNode
	for range 2 {
		nodes = append(nodes, clusterNode{testkit.Start(t, config("concurrency: 3, key: user")), t})
	}
	nodes[0].wantCtl("stop q --all")
	published := 0
	publish := func() {
		for _, n := range nodes {
			var events []string
			for user := range users {
				events = append(events, fmt.Sprintf(`{"user":%d,"account":"a%[1]d","n":%d}`, user, published))
			}
			n.publish("q", events...)
			published++
		}
	}
	publish()
	for _, n := range nodes {
		n.Reload(config("concurrency: 5, key: account"))
		publish()
	}
	testkit.Eventually(t, "the warning", func() bool {
		return strings.Contains(nodes[0].queue("q").Warning, `still divided by the earlier key "user"`)
	})

	nodes[1].wantCtl("start q --all")
	var next [users]int
	for _, line := range sink.WaitLines(users * published) {
		var event struct{ User, N int }
		if err := json.Unmarshal([]byte(line), &event); err != nil || event.N > next[event.User] {
			t.Fatalf("%s came before number %d (%v)", line, next[event.User], err)
		}
		next[event.User] = max(next[event.User], event.N+1)
	}
	testkit.EventuallyEqual(t, "the warning", "", func() string { return nodes[0].queue("q").Warning })
}
