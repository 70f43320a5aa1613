package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// Nodes are reloaded one after another, so for a while only some have a new queue.
func TestTokenCannotTakeTheIDOfAnotherNodesQueue(t *testing.T) {
	t.Parallel()
	const token = "token-of-the-shop-0123456789"
	sink := testkit.NewSink(t)
	tokens := fmt.Sprintf("allow_networks: [127.0.0.0/8], tokens: [{name: shop, token: %s, can: [register]}]", token)
	config := strings.Replace(smallCluster(t), "auth: {", "auth: {"+tokens+", ", 1)
	reloaded := clusterNode{testkit.Start(t, config+fmt.Sprintf("queues: [{id: payroll, url: %q}]", sink.URL)), t}
	testkit.EventuallyEqual(t, "the queue's node", reloaded.name(), func() string {
		return reloaded.queue("payroll").Subqueues[0].Node
	})
	other := testkit.Start(t, config)
	put := func(id string) testkit.Response {
		body := clusterSubscription("order", sink.URL+"/shop")
		return testkit.Do(t, http.MethodPut, other.URL+"/subscription/"+id, body, "Authorization: Bearer "+token)
	}
	put("payroll").Want(http.StatusConflict, "in use")
	put("orders").Want(http.StatusOK)
	put("orders").Want(http.StatusOK)
}
