package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestClusterThatIsFullOfDeadLettersReplaysThem(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(func(r testkit.Request) testkit.Reply {
		if strings.Contains(r.Body, "good") {
			return testkit.Reply{Status: http.StatusOK}
		}
		return testkit.Reply{Status: http.StatusBadRequest}
	})
	config := smallCluster(t) + fmt.Sprintf("queues: [{id: q, url: %q, max_items: 1}]", sink.URL)
	a := clusterNode{testkit.Start(t, config), t}
	a.wantCtl("stop q")
	// The good events show that the destination works, so that each rejection counts at once.
	events := 0
	for {
		body := fmt.Sprintf("\"good\"\n\"%x\"", queuetest.Noise(events, 32<<10))
		if a.Admin(http.MethodPost, "/queues/q", body).Status != http.StatusAccepted {
			break
		}
		events++
	}
	a.wantCtl("start q")
	a.WaitCount("q", 0)

	a.wantCtl("stop q")
	a.wantCtl("dead replay q --all")
	a.wantCount("q", events)
	if dead := a.queue("q").Dead; dead != 0 {
		t.Errorf("%d dead letters are left", dead)
	}
}
