package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func TestInboxInAClusterKeepsOldRecordsThroughMovesAndAFailover(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set BULKHUB_LONG=1 to run it")
	}
	servers, err := proc.NewNATS()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = servers.Close() })
	if err := servers.Start(); err != nil {
		t.Fatal(err)
	}
	config := "auth: {admin_token: cluster-admin-token}\n" + servers.Config() + "inbox: {max_size: 128KiB}\n"
	nodes := []*testkit.Daemon{testkit.Start(t, config), testkit.Start(t, config)}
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
		testkit.Eventually(t, "a failover", func() bool { return other.Admin(http.MethodGet, "/api/inbox", "").Status == 200 })
		wantInbox(t, other, "", fmt.Sprint(kept))
		node.Start()
	}
}
