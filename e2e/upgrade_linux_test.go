package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// everythingConfig has one of each thing that stores data. SINK stands for the destination.
const everythingConfig = `
inbox:
  senders:
    shop: {forward: {url: "SINK/forward", retry: {max: 250ms}}, publish: {type: deploy, tags: [prod]}}
websub: {url: "http://hub.example.org/hub", topics: [advice], allow_networks: [127.0.0.1/32]}
queues:
  - {id: keyed, url: "SINK/keyed", concurrency: 3, key: user, max_items: 500}
  - {id: stopped, url: "SINK/stopped", max_items: 500}
  - {id: rejected, url: "SINK/rejected"}
  - {id: actions, url: "SINK/actions/_bulk"}
`

const orphanConfig = `  - {id: orphan, url: "SINK/orphan", max_items: 500}` + "\n"

// The last release stores one of everything and is killed. This build must then find it all, and deliver it.
func TestEverythingThatTheLastReleaseStoredIsDelivered(t *testing.T) {
	t.Parallel()
	const auth = "auth: {admin_token: " + clusterToken + "}\n"
	t.Run("disk", func(t *testing.T) {
		t.Parallel()
		upgrade(t, auth+"data_dir: "+testkit.TempDir(t), func() {})
	})
	t.Run("nearly full disk", func(t *testing.T) {
		t.Parallel()
		disk := newTmpfs(t, "64m")
		upgrade(t, auth+"data_dir: "+filepath.Join(disk.dir, "data"), func() {
			spare := filepath.Join(disk.dir, "spare")
			if err := os.WriteFile(spare, make([]byte, 256<<10), 0o600); err != nil {
				t.Fatal(err)
			}
			disk.hog()
			if err := os.Remove(spare); err != nil {
				t.Fatal(err)
			}
		})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		testkit.NeedEnv(t, "BULKHUB_FORMAT1_BIN")
		upgrade(t, startTestCluster(t).config(""), func() {})
	})
}

// upgrade calls between once the old daemon is dead.
func upgrade(t *testing.T, storage string, between func()) {
	sink := testkit.NewSink(t)
	config := storage + strings.ReplaceAll(everythingConfig, "SINK", sink.URL)
	old := newOldNode(t, config+strings.ReplaceAll(orphanConfig, "SINK", sink.URL))
	endpoint := storeEverything(old, sink, config)
	old.Kill()
	between()

	d := clusterNode{testkit.Start(t, config), t}
	d.wantCtl("status stopped", "state: stopped")
	d.wantCtl("status orphan", "state: orphaned")
	d.wantCtl("dead list rejected", "no such field")
	d.wantCtl("endpoint show "+endpoint, "prod")
	d.wantCtl("inbox show 1", `{"order":0}`, "X-Shop-Event")
	if r := d.Ctl("inbox", "show", "2"); r.Code == 0 {
		t.Errorf("a deleted record is back: %s", r.Stdout)
	}

	sink.Respond(func(r testkit.Request) testkit.Reply {
		return testkit.Reply{Body: `{"errors":false,"items":[{"index":{"status":201}},{"delete":{"status":200}}]}`}
	})
	d.wantCtl("start stopped")
	d.wantCtl("dead replay rejected --all")
	d.wantCtl("move orphan stopped")
	d.wantCtl("drain")
	sink.Wait("the WebSub update", func(all []testkit.Request) bool { return len(linesAt(all, "/websub")) > 0 })

	orders := []string{`{"order":0}`, `{"order":1}`, `{"order":2}`}
	for path, want := range map[string][]string{
		"/keyed":         userEvents(0, 3000),
		"/stopped":       testkit.Events(1, 1999),
		"/rejected":      {`"refused"`},
		"/actions/_bulk": {`{"index":{"_id":"1"}}`, `{"a":1}`, `{"delete":{"_id":"2"}}`},
		"/callback":      append(slices.Clone(orders), `{"version":1}`),
		"/forward":       orders,
		"/websub":        {`"Sync first."`},
	} {
		got := linesAt(sink.Requests(), path)
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s got %d lines, want %d, or they differ: %.300q", path, len(got), len(want), got)
		}
	}
	for _, r := range sink.Requests() {
		if r.URL.Path == "/forward" && (r.URL.RawQuery != "try=1" || r.Header.Get("X-Shop-Event") != "paid") {
			t.Errorf("a webhook was forwarded as %s with %v", r.URL, r.Header)
		}
	}
}

// linesAt returns the lines that a path has accepted.
func linesAt(requests []testkit.Request, path string) (lines []string) {
	for _, r := range requests {
		if r.URL.Path == path && r.Status == http.StatusOK {
			lines = append(lines, r.Lines()...)
		}
	}
	return lines
}

// storeEverything starts the old daemon, and leaves it on a configuration that has lost the queue "orphan".
func storeEverything(old oldNode, sink *testkit.Sink, lastConfig string) (endpoint string) {
	sink.Respond(func(r testkit.Request) testkit.Reply {
		if r.URL.Path == "/rejected" {
			return testkit.Reply{Status: http.StatusBadRequest, Body: "no such field"}
		}
		return testkit.Reply{Status: http.StatusServiceUnavailable}
	})
	old.Start()
	post := func(path, body string, status int) testkit.Response {
		return testkit.Do(old.t, http.MethodPost, old.URL+path, body, "Authorization: Bearer "+clusterToken).Want(status)
	}
	post("/queues/keyed", strings.Join(userEvents(0, 3000), "\n"), http.StatusAccepted)
	post("/queues/stopped", strings.Join(testkit.Events(0, 1000), "\n"), http.StatusAccepted)
	old.ctl("stop", "stopped")
	old.ctl("pop", "stopped")
	post("/queues/orphan", strings.Join(testkit.Events(1000, 1000), "\n"), http.StatusAccepted)
	post("/queues/rejected", `"refused"`, http.StatusAccepted)
	old.ctl("drain", "rejected")
	post("/queues/actions/_bulk", "{\"index\":{\"_id\":\"1\"}}\n{\"a\":1}\n{\"delete\":{\"_id\":\"2\"}}\n", http.StatusOK)

	post("/endpoint", `{"type":"deploy","tags":["prod"]}`, http.StatusOK).JSON(&endpoint)
	post("/subscription", callbackBody(`"deploy"`, sink.URL+"/callback", ""), http.StatusOK)
	post("/publish/"+endpoint, `{"version":1}`, http.StatusNoContent)
	for n := range 3 {
		old.Post("/hooks/shop?try=1", fmt.Sprintf(`{"order":%d}`, n), "X-Shop-Event: paid").Want(http.StatusOK)
	}
	old.ctl("inbox", "delete", "2")
	old.ctl("websub", "add", "--topic", "advice", "--callback", sink.URL+"/websub")
	post("/topics?topic=advice", `"Sync first."`, http.StatusNoContent)

	old.WriteConfig(lastConfig)
	old.ctl("reload")
	return endpoint
}
