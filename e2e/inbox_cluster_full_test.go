package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func postBulkyWebhook(d *testkit.Daemon, n int) (status int) {
	return d.Post("/hooks/shop", queuetest.Noise(n, 128<<10)).Status
}

// fillClusterWithWebhooks fills a log stream that is far smaller than the inbox's max_size.
func fillClusterWithWebhooks(t *testing.T, inbox string) (d *testkit.Daemon, stored int) {
	d = testkit.Start(t, smallCluster(t)+"inbox: "+inbox+"\n")
	for stored = range 100 {
		if postBulkyWebhook(d, stored) == http.StatusServiceUnavailable {
			return d, stored
		}
	}
	t.Fatal("the stream took more webhooks than it has room for")
	return nil, 0
}

func TestRetainedRecordsGiveWayInAFullCluster(t *testing.T) {
	t.Parallel()
	d, stored := fillClusterWithWebhooks(t, "{retain: 7d}")
	d.Admin(http.MethodPost, "/api/inbox/delete", `{"all":true}`).Want(http.StatusOK)
	testkit.EventuallyEqual(t, "a webhook", http.StatusOK, func() int { return postBulkyWebhook(d, 0) })
	var retained ctl.InboxSummary
	d.Admin(http.MethodGet, "/api/inbox/summary?delivered=true", "").Want(http.StatusOK).JSON(&retained)
	if int(retained.Records) < stored/2 {
		t.Errorf("to make room for one record, %d of %d were dropped", stored-int(retained.Records), stored)
	}
}

func TestOldRecordsDoNotHoldAClusterFull(t *testing.T) {
	t.Parallel()
	d, stored := fillClusterWithWebhooks(t, "{}")
	var kept []int
	for id := 1; id <= stored; id++ {
		if id%2 == 1 {
			kept = append(kept, id)
		} else {
			d.Admin(http.MethodDelete, fmt.Sprint("/api/inbox/", id), "").Want(http.StatusNoContent)
		}
	}
	testkit.EventuallyEqual(t, "a webhook", http.StatusOK, func() int { return postBulkyWebhook(d, 0) })
	wantInbox(t, d, fmt.Sprint("preview=1&before=", stored+1), fmt.Sprint(kept))
}
