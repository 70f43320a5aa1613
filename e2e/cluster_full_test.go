package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// smallCluster is one NATS server whose account leaves the log stream about 7 MiB.
func smallCluster(t *testing.T) (config string) {
	t.Helper()
	binary, err := proc.NATSBinary()
	if err != nil {
		t.Fatal(err)
	}
	const account = "accounts {A {users: [{user: a, password: a}], jetstream {max_file: 8MB}}}\nno_auth_user: a\n"
	server, err := proc.StartSingleNATS(binary, t.TempDir(), account)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Stop(os.Kill) })
	return fmt.Sprintf("auth: {admin_token: %s}\ncluster: {nats: [%q], replicas: 1}\n", clusterToken, server.URL)
}

// bulkyEvent is about 8 KiB of JSON that does not compress.
func bulkyEvent(n int) string {
	return fmt.Sprintf(`{"n":%d,"noise":"%s"}`, n, base64.StdEncoding.EncodeToString([]byte(queuetest.Noise(n, 6<<10))))
}

// fill publishes bulky events until the stream is full, and returns their number.
func (n clusterNode) fill(queue string) (next int) {
	n.t.Helper()
	for _, perRequest := range []int{10, 1} {
		for {
			var events []string
			for i := range perRequest {
				events = append(events, bulkyEvent(next+i))
			}
			reply := n.Admin(http.MethodPost, "/queues/"+queue, strings.Join(events, "\n"))
			if reply.Status != http.StatusAccepted {
				reply.Want(http.StatusServiceUnavailable, "no room")
				break
			}
			next += perRequest
		}
	}
	return next
}

// rejectOnePercent answers 400 to a request that has an event whose number ends in 00.
func rejectOnePercent(r testkit.Request) testkit.Reply {
	if strings.Contains(r.Body, `00,"noise"`) || strings.Contains(r.Body, `{"n":0,`) {
		return testkit.Reply{Status: http.StatusBadRequest}
	}
	return testkit.Reply{Status: http.StatusOK}
}

func (n clusterNode) wantDrainedWithOnePercentDead(queue string, events int) {
	n.t.Helper()
	n.WaitCount(queue, 0)
	if dead, want := int(n.queue(queue).Dead), (events+99)/100; dead != want {
		n.t.Errorf("%d of %d events are dead, want %d", dead, events, want)
	}
	testkit.EventuallyEqual(n.t, "a publish", http.StatusAccepted, func() int {
		return n.Admin(http.MethodPost, "/queues/"+queue, bulkyEvent(1)).Status
	})
}

func TestFullClusterDrainsThoughSomeEventsAreRejected(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := smallCluster(t) + fmt.Sprintf("queues: [{id: q, url: %q, max_items: 10}]", sink.URL)
	a := clusterNode{testkit.Start(t, config), t}
	a.wantCtl("stop q")
	events := a.fill("q")
	sink.Respond(rejectOnePercent)
	a.wantCtl("start q")
	a.wantDrainedWithOnePercentDead("q", events)
}

func TestFullClusterRefusesAndDrainsAfterARestart(t *testing.T) {
	t.Parallel()
	sink, c := testkit.NewSink(t), newTestCluster(t)
	c.Storage = "24MB"
	c.startServers()
	a := c.node(fmt.Sprintf("queues: [{id: q, url: %q, format: custom}]", sink.URL))
	a.wantCtl("stop q")
	accepted, post := 0, func(seed int) testkit.Response {
		return a.Admin(http.MethodPost, "/queues/q", queuetest.Noise(seed, 500<<10))
	}
	for accepted < 100 && post(accepted).Status == http.StatusAccepted {
		accepted++
	}
	post(accepted).Want(http.StatusServiceUnavailable, "no room")

	a.Restart()
	a.wantCount("q", accepted)
	a.wantCtl("start q")
	for i, r := range sink.WaitRequests(accepted) {
		if r.Body != queuetest.Noise(i, 500<<10) {
			t.Fatalf("item %d has changed", i)
		}
	}
	testkit.EventuallyEqual(t, "a publish", http.StatusAccepted, func() int { return post(0).Status })
}
