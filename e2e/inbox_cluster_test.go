package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// startInboxCluster starts two nodes on three NATS servers. Only the long forms of tests have time for that.
func startInboxCluster(t *testing.T, inbox string) []*testkit.Daemon {
	testkit.NeedLong(t)
	config := "auth: {admin_token: " + clusterToken + "}\n" + startTestCluster(t).Config() + "inbox: " + inbox + "\n"
	return []*testkit.Daemon{testkit.Start(t, config), testkit.Start(t, config)}
}

func awaitInbox(t *testing.T, d *testkit.Daemon) {
	t.Helper()
	testkit.Eventually(t, "a holder", func() bool { return d.Admin(http.MethodGet, "/api/inbox", "").Status == 200 })
}

func TestLongInboxWorkersInAClusterMissAndShareNothing(t *testing.T) {
	nodes := startInboxCluster(t, "{}")
	workUnderKills(t, nodes, func() {
		for i, node := range nodes { // One of the two holds the inbox.
			node.Kill()
			awaitInbox(t, nodes[1-i])
			node.Start()
		}
	})
}

func TestLongAFrozenHolderBringsNoRecordBack(t *testing.T) {
	nodes := startInboxCluster(t, "{max_size: 4MiB}")
	for round := range 4 {
		frozen, other := nodes[round%2], nodes[1-round%2]
		fillInbox(t, other, 900, func(int) string { return strings.Repeat(rand.Text(), 130) })
		var scattered ctl.RecordSelection
		for i, r := range inboxPage(other, "limit=1000&preview=1") {
			if i%3 != 0 {
				scattered.IDs = append(scattered.IDs, r.ID)
			}
		}
		body, _ := json.Marshal(scattered)
		other.Admin(http.MethodPost, "/api/inbox/delete", string(body)).Want(200)
		frozen.Signal(syscall.SIGSTOP) // If it is the holder, it has just begun to compact.
		awaitInbox(t, other)
		other.MustCtl("inbox", "delete", "--all")
		frozen.Signal(syscall.SIGCONT)
		awaitInbox(t, frozen)
		other.Kill()
		awaitInbox(t, frozen)
		wantInbox(t, frozen, "", "[]")
		other.Start()
	}
}

func TestLongInboxInAClusterKeepsOldRecordsThroughMovesAndAFailover(t *testing.T) {
	nodes := startInboxCluster(t, "{max_size: 128KiB}")
	var kept []uint64
	for n := range 500 {
		here, there := nodes[n%2], nodes[1-n%2]
		body := fmt.Sprint(n, strings.Repeat("x", 700))
		testkit.Eventually(t, "room", func() bool { return here.Post("/hooks/shop", body).Status == 200 })
		newest := inboxPage(there, "order=newest&limit=1")
		if len(newest) != 1 || newest[0].Body() != body {
			t.Fatalf("the other node does not list request %d", n)
		}
		if n%16 == 0 {
			kept = append(kept, newest[0].ID)
		} else {
			there.Admin(http.MethodDelete, fmt.Sprint("/api/inbox/", newest[0].ID), "").Want(204)
		}
	}
	for i, node := range nodes {
		node.Kill()
		other := nodes[1-i]
		awaitInbox(t, other)
		wantInbox(t, other, "", fmt.Sprint(kept))
		node.Start()
	}
}
