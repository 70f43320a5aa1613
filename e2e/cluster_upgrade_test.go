package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// oldNode is a node of the release that wrote format 1.
type oldNode struct {
	clusterNode
	bin string
}

func newOldNode(t *testing.T, config string) oldNode {
	t.Helper()
	bin := testkit.NeedFile(t, testkit.NeedEnv(t, "BULKHUB_FORMAT1_BIN"))
	inPlaceOfHubd := testkit.WithWrapper("sh", "-c", `shift; exec "$0" "$@"`, filepath.Join(bin, "hubd"))
	return oldNode{clusterNode{testkit.NewDaemon(t, config, inPlaceOfHubd), t}, bin}
}

// ctl runs that release's hubctl.
func (n oldNode) ctl(args ...string) {
	n.t.Helper()
	command := n.CtlCommand(args...)
	command.Path = filepath.Join(n.bin, "hubctl")
	if r := command.Run(n.t); r.Code != 0 {
		n.t.Fatalf("hubctl %s: %s", args, r.Stderr)
	}
}

func (n clusterNode) wantNoStart(why string) {
	n.t.Helper()
	if r := n.Command().Run(n.t); r.Code != 1 || !strings.Contains(r.Stderr, why) {
		n.t.Fatalf("want exit 1 and %q, got exit %d: %s", why, r.Code, r.Stderr)
	}
}

func TestClusterOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	sink, subscriber, c := testkit.NewSink(t), testkit.NewSink(t), newTestCluster(t)
	config := c.config(fmt.Sprintf("inbox: {senders: {plain: {}}}\nqueues: [{id: q, url: %q}]", sink.URL))
	old := newOldNode(t, config)
	c.startServers()
	old.Start()

	sink.SetReply(testkit.Reply{Status: http.StatusBadRequest, Body: "no thanks"})
	old.publish("q", `"rejected"`)
	old.ctl("drain", "q")
	sink.SetStatus(http.StatusOK)
	old.publish("q", `"delivered"`)
	old.ctl("drain", "q")
	old.ctl("stop", "q")
	waiting := append(testkit.Events(0, 1000), fmt.Sprintf(`"%x"`, queuetest.Noise(1, 1500<<10)))
	old.publish("q", waiting...)
	old.Post("/hooks/plain", "a webhook", "X-Kept: yes").Want(http.StatusOK)
	var endpoint string
	old.Admin(http.MethodPost, "/endpoint", `{"type":"order"}`).Want(http.StatusOK).JSON(&endpoint)
	old.Admin(http.MethodPost, "/subscription", clusterSubscription("order", subscriber.URL)).Want(http.StatusOK)

	upgraded := clusterNode{testkit.NewDaemon(t, config), t}
	upgraded.wantNoStart(old.name() + " still runs an earlier release")
	old.Restart() // The refusal has changed nothing.
	old.Kill()
	upgraded.Start()
	old.wantNoStart("from a newer release")

	upgraded.wantCtl("status q", "state: stopped")
	upgraded.wantCount("q", len(waiting))
	upgraded.wantCtl("dead list q", "no thanks")
	upgraded.wantCtl("inbox show 1", "a webhook", "X-Kept")
	upgraded.Post("/publish/"+endpoint, `{"order":1}`).Want(http.StatusNoContent)
	subscriber.WaitRequests(1)
	upgraded.wantCtl("dead replay q --all")
	upgraded.wantCtl("start q")
	want := slices.Concat([]string{`"delivered"`}, waiting, []string{`"rejected"`})
	if got := sink.WaitLines(len(want)); !slices.Equal(got, want) {
		t.Errorf("%d events arrived, want %d, or they differ", len(got), len(want))
	}
}

func TestClusterThatFormat1FilledToTheEndDrains(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := smallCluster(t) + fmt.Sprintf("queues: [{id: q, url: %q, max_items: 10}]", sink.URL)
	old := newOldNode(t, config)
	old.Start()
	old.ctl("stop", "q")
	events := old.fill("q")
	old.Stop()

	sink.Respond(rejectOnePercent)
	upgraded := clusterNode{testkit.Start(t, config), t}
	upgraded.wantCtl("start q")
	upgraded.wantDrainedWithOnePercentDead("q", events)
}

// A node that is cut off during the migration never reads the format again.
func TestOldNodeThatMissedTheMigrationStopsWorking(t *testing.T) {
	t.Parallel()
	sink, server := testkit.NewSink(t), clustertest.Start(t)
	link := startNATSRelay(t, strings.TrimPrefix(server.URL, "nats://"))
	const config = "auth: {admin_token: %s}\ncluster: {nats: [%q], replicas: 1}\nqueues: [{id: q, url: %q}]"
	old := newOldNode(t, fmt.Sprintf(config, clusterToken, "nats://"+link.addr, sink.URL))
	old.Start()
	old.ctl("stop", "q")
	old.publish("q", "1")

	link.cut()
	upgraded := clusterNode{testkit.Start(t, fmt.Sprintf(config, clusterToken, server.URL, sink.URL)), t}
	link.restore()
	want := []string{"1"}
	testkit.Eventually(t, "the old node to give up", func() bool {
		reply := old.Admin(http.MethodPost, "/queues/q", "2")
		if reply.Status == http.StatusAccepted { // It has not noticed yet, and format 2 reads what it stores.
			want = append(want, "2")
		}
		return strings.Contains(reply.Body, "restart this node")
	})
	upgraded.wantCtl("start q")
	upgraded.publish("q", "3")
	want = append(want, "3")
	if got := sink.WaitLines(len(want)); !slices.Equal(got, want) {
		t.Errorf("%q arrived", got)
	}
}

// natsRelay forwards TCP connections to a server, unless it is cut.
type natsRelay struct {
	addr string

	mu    sync.Mutex
	isCut bool
	conns []net.Conn
}

func startNATSRelay(t *testing.T, target string) *natsRelay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &natsRelay{addr: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		r.cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.forward(client, target)
		}
	}()
	return r
}

func (r *natsRelay) forward(client net.Conn, target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCut {
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	r.conns = append(r.conns, client, server)
	go func() { _, _ = io.Copy(server, client) }()
	go func() { _, _ = io.Copy(client, server) }()
}

func (r *natsRelay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isCut = true
	for _, conn := range r.conns {
		_ = conn.Close()
	}
}

func (r *natsRelay) restore() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isCut = false
}
