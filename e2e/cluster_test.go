package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestClusterCommandsWorkFromAnyNode(t *testing.T) {
	t.Parallel()
	sink, other, c := testkit.NewSink(t), testkit.NewSink(t), startTestCluster(t)
	config := fmt.Sprintf("queues: [{id: q, url: %q}, {id: to, url: %q}]", sink.URL, other.URL)
	a, b := c.node(config), c.node(config)
	var holder string
	testkit.Eventually(t, "a queue on each node", func() bool {
		holder = a.queue("q").Subqueues[0].Node
		return holder != a.queue("to").Subqueues[0].Node
	})
	if holder == b.name() {
		a, b = b, a
	}

	// From here on a holds q, and b gives the orders.
	b.wantCtl("status", "NODE", a.name(), b.name())
	b.wantCtl("stop q")
	b.wantCtl("status q", "state: stopped", "node: "+a.name())
	b.publish("q", testkit.Events(0, 3)...)
	a.wantCount("q", 3)
	a.publish("q", testkit.Events(3, 3)...)
	b.wantCount("q", 6)
	b.wantCtl("head q -n 6", `{"n":5}`)
	b.wantCtl("pop q", `{"n":0}`)
	if got := b.wantCtl("export q"); got != strings.Join(testkit.Events(1, 5), "\n") {
		t.Fatalf("export printed %s", got)
	}
	b.wantCtl("move q to")
	if got := other.WaitLines(5); !slices.Equal(got, testkit.Events(1, 5)) {
		t.Fatalf("moved %q", got)
	}
	if r := b.CtlStdin("1\n2\n", "publish", "q"); r.Code != 0 {
		t.Fatal(r.Stderr)
	}
	b.wantCount("q", 2)
	b.wantCtl("clear q")
	a.wantCount("q", 0)

	sink.SetReply(testkit.Reply{Status: http.StatusBadRequest, Body: "no thanks"})
	b.publish("q", testkit.Events(10, 3)...)
	b.wantCtl("start-one q")
	b.wantCtl("drain q")
	b.wantCtl("last-error q", "no thanks")
	var letter struct{ ID string }
	first, _, _ := strings.Cut(b.wantCtl("dead list q --json", "no thanks"), "\n")
	if err := json.Unmarshal([]byte(first), &letter); err != nil {
		t.Fatal(err)
	}
	b.wantCtl("dead show q "+letter.ID, `{"n":10}`)
	b.wantCtl("dead purge q " + letter.ID)
	sink.SetStatus(http.StatusOK)
	b.wantCtl("start q")
	b.wantCtl("dead replay q --all")
	if got := sink.WaitLines(2); !slices.Equal(got, testkit.Events(11, 2)) || b.queue("q").Dead != 0 {
		t.Fatalf("replayed %q, and %d are dead", got, b.queue("q").Dead)
	}
	b.wantCtl("reload")
	b.Admin(http.MethodGet, "/api/ui/about", "").Want(http.StatusOK, b.name())
	var session string
	a.Post("/ui/session", `{"token":"`+clusterToken+`"}`, "Content-Type: application/json").
		Want(http.StatusOK).JSON(&struct{ Session *string }{&session})
	b.Get("/api/queues", "Authorization: Bearer "+session).Want(http.StatusOK, a.name())
	b.wantCtl("token", clusterToken)
	b.Admin(http.MethodGet, "/metrics", "").Want(http.StatusOK, `queue="q"`)

	// A stop is the cluster's, and outlasts the node that took it.
	b.wantCtl("stop q")
	a.Stop()
	b.wantCtl("status q", "state: stopped", "node: "+b.name())
}

func TestClusterNodesThatDisagreeSaySo(t *testing.T) {
	t.Parallel()
	sink, c := testkit.NewSink(t), startTestCluster(t)
	with := func(keys string) string { return fmt.Sprintf("queues: [{id: q, url: %q, %s}]", sink.URL, keys) }
	warns := func(n clusterNode, text string) {
		t.Helper()
		testkit.Eventually(t, "the warning "+text, func() bool { return strings.Contains(n.queue("q").Warning, text) })
	}
	b := c.node("")
	a := c.node(with("concurrency: 4"))

	// b lacks the queue. It sees what a has stored, but leaves all of it to a.
	a.wantCtl("stop q --all")
	a.publish("q", testkit.Events(0, 8)...)
	warns(a, b.name()+" does not have this queue")
	warns(b, a.name()+" has this queue")
	b.WaitCount("q", 8)
	b.wantCtl("start q --all")
	sink.WaitLines(8)
	awaitSpread(t, "q", a)

	// Nor is it an orphan there, whose dead letters would go with its last items.
	sink.SetStatus(http.StatusBadRequest)
	a.publish("q", `"rejected"`)
	a.wantCtl("drain q")
	sink.SetStatus(http.StatusOK)
	b.wantCtl("stop q --all")
	b.wantCtl("clear q --all")
	if dead := a.queue("q").Dead; dead != 1 {
		t.Fatalf("%d dead letters are left", dead)
	}
	b.wantCtl("start q --all")

	b.Reload(c.config(with("concurrency: 2")))
	warns(a, b.name()+" has other settings")
	warns(b, a.name()+" has other settings")
	a.WaitLog("the nodes disagree")
	a.publish("q", testkit.Events(8, 8)...)
	sink.WaitLines(16)

	b.Reload(c.config(with("concurrency: 4")))
	testkit.EventuallyEqual(t, "the warning", "", func() string { return a.queue("q").Warning + b.queue("q").Warning })
	awaitSpread(t, "q", a, b)

	// Once no node has it, it is an orphan on all, and goes from all when it is emptied on one.
	a.wantCtl("stop q --all")
	a.publish("q", testkit.Events(16, 4)...)
	a.Reload(c.config(""))
	b.Reload(c.config(""))
	testkit.EventuallyEqual(t, "the state", ctl.Orphaned, func() ctl.State { return b.queue("q").Subqueues[0].State })
	b.wantCount("q", 4)
	b.wantCtl("clear q --all")
	b.wantCtl("dead purge q --all")
	testkit.EventuallyEqual(t, "the queues", 0, func() int { return len(a.queues()) + len(b.queues()) })
}

func TestClusterRunsEveryFeatureFromAnyNode(t *testing.T) {
	t.Parallel()
	forwarded, subscriber := testkit.NewSink(t), testkit.NewSink(t)
	callback, c := newWebSubCallback(t), startTestCluster(t)
	config := fmt.Sprintf("inbox: {senders: {plain: {}, relay: {forward: {url: %q}}}}\n%s",
		forwarded.URL, websubConfig(websubOpen))
	nodes := []clusterNode{c.node(config), c.node(config)}

	// Each step is done both ways round, so one of the two is on a node that does not hold the lease.
	for turn := range nodes {
		a, b := nodes[turn], nodes[1-turn]
		var endpoint, subscription string
		a.Admin(http.MethodPost, "/endpoint", `{"type":"order"}`).Want(http.StatusOK).JSON(&endpoint)
		a.Admin(http.MethodPost, "/subscription", clusterSubscription("order", subscriber.URL)).
			Want(http.StatusOK).JSON(&subscription)
		b.Post("/publish/"+endpoint, `{"order":1}`).Want(http.StatusNoContent)
		subscriber.WaitRequests(turn + 1)
		b.wantCtl("endpoint list", "order")
		b.wantCtl("subscription show "+subscription, "pass-through")
		b.wantCtl("drain " + subscription)
		b.wantCtl("subscription delete " + subscription)
		b.wantCtl("endpoint delete " + endpoint)
		a.Post("/publish/"+endpoint, `{}`).Want(http.StatusNotFound)
		testkit.EventuallyEqual(t, "the subscription's queue", "", func() string {
			return a.queue(subscription).ID + b.queue(subscription).ID
		})

		a.Post("/hooks/plain", "first").Want(http.StatusOK)
		b.Post("/hooks/plain", "second").Want(http.StatusOK)
		var records []struct {
			ID   uint64
			Body string
		}
		a.Admin(http.MethodGet, "/api/inbox?sender=plain", "").Want(http.StatusOK).JSON(&records)
		if len(records) != 2 || records[0].Body != "first" || records[1].ID <= records[0].ID {
			t.Fatalf("the inbox lists %v", records)
		}
		a.wantCtl(fmt.Sprint("inbox show ", records[1].ID), "second")
		a.wantCtl(fmt.Sprint("inbox delete ", records[0].ID))
		b.Admin(http.MethodGet, fmt.Sprint("/api/inbox/", records[0].ID), "").Want(http.StatusNotFound)
		b.wantCtl("inbox work --sender plain --once -- cat", "second")
		a.Admin(http.MethodGet, "/api/inbox/summary", "").Want(http.StatusOK)

		hubA, hubB, topic := websubHub{a.Daemon, t}, websubHub{b.Daemon, t}, fmt.Sprint("topic", turn)
		hubA.subscribe(topic, callback.URL)
		hubB.push(topic, topic)
		callback.await(http.MethodPost, turn+1)
		b.wantCtl("websub list", topic)
		b.Get("/counter.svg?topic=" + topic).Want(http.StatusOK)
	}

	// A subscription is in force on every node once it is answered.
	for i := range 30 {
		var endpoint string
		nodes[0].Admin(http.MethodPost, "/endpoint", fmt.Sprintf(`{"type":"t%d"}`, i)).Want(http.StatusOK).JSON(&endpoint)
		nodes[0].Admin(http.MethodPost, "/subscription", clusterSubscription(fmt.Sprint("t", i), subscriber.URL)).
			Want(http.StatusOK)
		nodes[1].Post("/publish/"+endpoint, `{}`).Want(http.StatusNoContent)
	}
	subscriber.WaitRequests(len(nodes) + 30)

	// A webhook far above NATS's limit on a message is stored, read on either node, and relayed.
	large := queuetest.Noise(1, 25_000_000)
	nodes[0].Post("/hooks/relay", large).Want(http.StatusOK)
	if got := forwarded.WaitRequests(1)[0].Body; got != large {
		t.Fatalf("%d other bytes were relayed", len(got))
	}
	var records []struct {
		Body []byte `json:"body_base64"`
	}
	nodes[1].Admin(http.MethodGet, "/api/inbox?sender=relay", "").Want(http.StatusOK).JSON(&records)
	if len(records) != 1 || string(records[0].Body) != large {
		t.Fatalf("the inbox has %d records, or other bytes", len(records))
	}

	// A node that has never run finds all of it.
	websubHub{nodes[0].Daemon, t}.rest()
	for _, n := range nodes {
		n.Stop()
	}
	fresh := c.node(config)
	fresh.wantCtl("inbox list", "relay")
	websubHub{fresh.Daemon, t}.push("topic0", "again")
	callback.await(http.MethodPost, 3)
	callback.want("topic0", "topic1", "again")
}

func TestMachineJoinsAClusterOnceItIsDrained(t *testing.T) {
	t.Parallel()
	sink, c := testkit.NewSink(t), newTestCluster(t)
	alone := fmt.Sprintf("queues: [{id: q, url: %q, subscribe: {type: order}}]", sink.URL)
	d := testkit.Start(t, alone)
	var endpoint string
	d.Admin(http.MethodPost, "/endpoint", `{"type":"order"}`).Want(http.StatusOK).JSON(&endpoint)
	d.MustCtl("stop", "q")
	d.Publish("q", "1", "2")
	d.Stop()

	d.WriteConfig(c.config(alone))
	r := d.Command().Run(t)
	if r.Code != 1 || !strings.Contains(r.Stderr, "local backlog") || !strings.Contains(r.Stderr, "2 in q") {
		t.Fatalf("exit %d: %s", r.Code, r.Stderr)
	}
	d.WriteConfig(alone)
	d.Start()
	d.MustCtl("start", "q")
	d.MustCtl("drain", "q")
	d.Stop()

	// NATS is not up yet. The node waits for it, and can be stopped meanwhile.
	d.WriteConfig(c.config(alone))
	startWaiting := func() *proc.Process {
		p := d.Command().Start(t)
		testkit.Eventually(t, "the wait to be logged", func() bool {
			return strings.Contains(p.Stderr.String(), "waiting for NATS")
		})
		return p
	}
	p := startWaiting()
	code := p.Stop(syscall.SIGTERM)
	if code != 0 || strings.Contains(p.Stderr.String(), c.Password) {
		t.Fatalf("exit %d: %s", code, p.Stderr.String())
	}
	p = startWaiting()
	c.startServers()
	if _, err := p.AwaitURL(proc.Listening); err != nil {
		t.Fatal(err)
	}
	c.node(alone).Post("/publish/"+endpoint, "3").Want(http.StatusNoContent)
	sink.WaitLines(3)

	wrong := testkit.NewDaemon(t, strings.ReplaceAll(c.config(""), c.Password, "not-the-password"))
	r = wrong.Command().Run(t)
	if r.Code != 1 || !strings.Contains(r.Stderr, "refuses this node") || strings.Contains(r.Stderr, "not-the-password") {
		t.Fatalf("exit %d: %s", r.Code, r.Stderr)
	}
}

func TestClusterKeepsToMaxSize(t *testing.T) {
	t.Parallel()
	sink, c := testkit.NewSink(t), startTestCluster(t)
	config := fmt.Sprintf("queues:\n  - {id: refuses, url: %q, format: custom, max_size: 512KiB}\n"+
		"  - {id: drops, url: %[1]q, format: custom, max_size: 512KiB, when_full: drop_oldest}\n", sink.URL)
	nodes := []clusterNode{c.node(config), c.node(config)}
	post := func(queue string, i int) int {
		return nodes[i%2].Admin(http.MethodPost, "/queues/"+queue, queuetest.Noise(i, 32<<10)).Status
	}
	nodes[0].wantCtl("stop refuses")
	nodes[0].wantCtl("stop drops")
	refused := 0
	for i := range 40 {
		if status := post("drops", i); status != http.StatusAccepted {
			t.Fatalf("a queue that drops answered %d", status)
		}
		if post("refuses", i) == http.StatusServiceUnavailable {
			refused++
		}
	}
	// A node may not yet have heard of the other's last request.
	if kept := nodes[1].queue("drops").Subqueues[0].Items; refused < 23 || refused > 26 || kept < 10 || kept > 17 {
		t.Fatalf("about 16 of 40 fit, but %d were refused and %d kept", refused, kept)
	}
	nodes[1].wantCtl("start refuses")
	for i := range nodes {
		testkit.EventuallyEqual(t, "a publish", http.StatusAccepted, func() int { return post("refuses", i) })
	}
}
