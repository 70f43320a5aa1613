package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

const clusterToken = "cluster-admin-token"

// testCluster is three NATS servers for one test, and the nodes on them.
type testCluster struct {
	*proc.NATS
	t *testing.T
}

// clusterNode is a daemon that knows its name.
type clusterNode struct {
	*testkit.Daemon
	t *testing.T
}

func newTestCluster(t *testing.T) testCluster {
	t.Helper()
	servers, err := proc.NewNATS()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, s := range servers.Servers {
			if t.Failed() && s.Process != nil {
				t.Logf("output of %s:\n%s", s.Name, proc.Tail(s.Stderr.String(), 3000))
			}
		}
		_ = servers.Close()
	})
	return testCluster{servers, t}
}

func startTestCluster(t *testing.T) testCluster {
	t.Helper()
	c := newTestCluster(t)
	c.startServers()
	return c
}

func (c testCluster) startServers() {
	c.t.Helper()
	if err := c.Start(); err != nil {
		c.t.Fatal(err)
	}
}

func (c testCluster) config(rest string) string {
	return "auth: {admin_token: " + clusterToken + "}\n" + c.Config() + rest
}

func (c testCluster) node(rest string) clusterNode {
	c.t.Helper()
	return clusterNode{testkit.Start(c.t, c.config(rest)), c.t}
}

func (c testCluster) leader(stream string) *proc.NATSServer {
	c.t.Helper()
	leader, err := c.Leader(stream)
	if err != nil {
		c.t.Fatal(err)
	}
	return leader
}

func (n clusterNode) name() string {
	n.t.Helper()
	found := regexp.MustCompile(`joined the cluster.* node=(\S+)`).FindStringSubmatch(n.Stderr.String())
	if found == nil {
		n.t.Fatal("the node has not logged its name")
	}
	return found[1]
}

func (n clusterNode) publish(queue string, events ...string) {
	n.t.Helper()
	n.Admin(http.MethodPost, "/queues/"+queue, strings.Join(events, "\n")).Want(http.StatusAccepted)
}

func (n clusterNode) queues() (all []ctl.Queue) {
	n.t.Helper()
	n.Admin(http.MethodGet, "/api/queues", "").Want(http.StatusOK).JSON(&all)
	return all
}

// queue returns a zero status for a queue that the node does not list.
func (n clusterNode) queue(id string) ctl.Queue {
	n.t.Helper()
	all := n.queues()
	if i := slices.IndexFunc(all, func(q ctl.Queue) bool { return q.ID == id }); i >= 0 {
		return all[i]
	}
	return ctl.Queue{}
}

// awaitSpread waits until each node holds an equal share of a queue's subqueues.
func awaitSpread(t *testing.T, id string, nodes ...clusterNode) {
	t.Helper()
	testkit.Eventually(t, "an even spread of "+id, func() bool {
		subqueues, held := nodes[0].queue(id).Subqueues, map[string]int{}
		for _, s := range subqueues {
			held[s.Node]++
		}
		each := len(subqueues) / len(nodes)
		return len(subqueues) > 0 && !slices.ContainsFunc(nodes, func(n clusterNode) bool { return held[n.name()] != each })
	})
}

func (n clusterNode) awaitReady(status int) {
	n.t.Helper()
	testkit.EventuallyEqual(n.t, "/readyz", status, func() int { return n.Get("/readyz").Status })
}

// wantCtl requires hubctl to succeed and to print each fragment.
func (n clusterNode) wantCtl(command string, fragments ...string) string {
	n.t.Helper()
	out := n.MustCtl(strings.Fields(command)...)
	for _, fragment := range fragments {
		if !strings.Contains(out, fragment) {
			n.t.Fatalf("hubctl %s does not print %q:\n%.2000s", command, fragment, out)
		}
	}
	return out
}

func (n clusterNode) wantCount(queue string, want int) {
	n.t.Helper()
	if got := n.MustCtl("count", queue, "--all"); got != strconv.Itoa(want) {
		n.t.Fatalf("%s holds %s items, want %d", queue, got, want)
	}
}

// clusterSubscription is the registration of a pass-through handler.
func clusterSubscription(eventType, callback string) string {
	return fmt.Sprintf(`{"type":%q,"handler":{"name":"pass-through","config":{"callback":%q}}}`, eventType, callback)
}
