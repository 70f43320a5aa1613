package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
)

// A reader that asks for the records after the last one that it saw would miss any whose ids repeat.
func TestInboxIDsGoOnWhenAMachineJoinsACluster(t *testing.T) {
	t.Parallel()
	alone := "auth: {admin_token: " + clusterToken + "}\ninbox: {senders: {shop: {}}}\n"
	d := testkit.Start(t, alone)
	for range 3 {
		d.Post("/hooks/shop", "before").Want(http.StatusOK)
	}
	d.MustCtl("inbox", "delete", "--all")
	d.Stop()

	d.WriteConfig(alone + fmt.Sprintf("cluster: {nats: [%q], replicas: 1}\n", clustertest.Start(t).URL))
	for last := 3; last < 5; last++ { // The second start finds the local log again.
		d.Start()
		d.Post("/hooks/shop", "after").Want(http.StatusOK)
		var records []struct{ ID int }
		d.Admin(http.MethodGet, fmt.Sprint("/api/inbox?after=", last), "").Want(http.StatusOK).JSON(&records)
		if len(records) != 1 || records[0].ID != last+1 {
			t.Fatalf("after %d come the records %v", last, records)
		}
		d.MustCtl("inbox", "delete", fmt.Sprint(last+1))
		d.Stop()
		if strings.Contains(d.Stderr.String(), "ERROR") {
			t.Fatal("the node logged an error")
		}
	}
}
