package e2e

import (
	"archive/zip"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

var makeFixture = flag.Bool("make-fixture", false, "add the missing fixtures of the present disk format")

// fixtureAddr is in the callbacks that the fixtures store, so it cannot change.
// It lies below the ports that the kernel hands out.
const fixtureAddr = "127.0.0.1:27431"

const fixtureConfig = `
auth: {admin_token: fixture-admin-token}
queues:
  - {id: keyed, url: "http://` + fixtureAddr + `/keyed", concurrency: 3, key: user, max_items: 50}
  - {id: rejected, url: "http://` + fixtureAddr + `/rejected", format: custom}
  - {id: large, url: "http://` + fixtureAddr + `/large", format: custom}
  - {id: kept, url: "http://` + fixtureAddr + `/kept", max_items: 1, ordered: false, retain: 36500d}
inbox:
  senders:
    shop: {forward: {url: "http://` + fixtureAddr + `/forward"}}
websub: {url: "http://hub.example.org/hub", topics: [advice], allow_networks: [127.0.0.1/32]}
`

// fixtureContent is what the daemon that made a fixture said that it held. It is kept in the archive.
type fixtureContent struct {
	Endpoint, Subscription string
	Waiting                map[string][]ctl.Item // by subqueue
	Dead                   []ctl.Item
	Records                []ctl.Record
	// The fixtures of format 1 have none of these.
	Large, Deferred, Retained []ctl.Item `json:",omitempty"`
}

func fixtureLines[T any](t *testing.T, d *testkit.Daemon, args ...string) (values []T) {
	for line := range strings.Lines(d.MustCtl(append(args, "--json")...)) {
		var v T
		storageOK(t, json.Unmarshal([]byte(line), &v))
		values = append(values, v)
	}
	return values
}

func (c fixtureContent) readFrom(t *testing.T, d *testkit.Daemon) fixtureContent {
	c.Waiting = map[string][]ctl.Item{}
	for _, name := range []string{"keyed", "keyed.2", "keyed.3", "inbox.shop", c.Subscription} {
		c.Waiting[name] = fixtureLines[ctl.Item](t, d, "head", name, "-n", "1000")
	}
	c.Dead = fixtureLines[ctl.Item](t, d, "dead", "list", "rejected")
	c.Large = fixtureLines[ctl.Item](t, d, "export", "large")
	c.Deferred = fixtureLines[ctl.Item](t, d, "export", "kept")
	c.Retained = fixtureLines[ctl.Item](t, d, "export", "kept", "--delivered")
	c.Records = fixtureLines[ctl.Record](t, d, "inbox", "list")
	return c
}

// fixtureSink is a failing destination on fixtureAddr. No daemon may start on a fixture without it.
func fixtureSink(t *testing.T) *testkit.Sink {
	var listener net.Listener
	testkit.Eventually(t, fixtureAddr+" to be free", func() bool {
		listener, _ = net.Listen("tcp", fixtureAddr)
		return listener != nil
	})
	sink := testkit.NewSink(t)
	sink.SetStatus(http.StatusServiceUnavailable)
	server := &http.Server{Handler: sink}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return sink
}

func userEvents(first, n int) (events []string) {
	for i := first; i < first+n; i++ {
		const format = `{"user":"u%d","n":%d,"text":"naïve, and much the same in each event"}`
		events = append(events, fmt.Sprintf(format, i%10, i))
	}
	return events
}

// writeFixture archives a data folder as a clean stop or a kill leaves it.
func writeFixture(t *testing.T, killed bool) {
	sink := fixtureSink(t)
	sink.Respond(func(r testkit.Request) testkit.Reply {
		switch {
		case r.URL.Path == "/rejected":
			return testkit.Reply{Status: http.StatusUnprocessableEntity, Body: "no such field"}
		case r.URL.Path == "/kept" && strings.Contains(r.Body, "deferred"):
			return testkit.Reply{Status: http.StatusInternalServerError}
		case r.URL.Path == "/kept":
			return testkit.Reply{Status: http.StatusOK}
		}
		return testkit.Reply{Status: http.StatusServiceUnavailable}
	})
	d := testkit.Start(t, fixtureConfig)
	post := func(path, body string, status int) testkit.Response {
		return d.Admin(http.MethodPost, path, body, "Content-Type: application/json", "X-Shop-Event: paid").Want(status)
	}

	// Compressed blocks and plain ones, the first of them partly settled, in a stopped subqueue.
	post("/queues/keyed", strings.Join(userEvents(0, 200), "\n"), http.StatusAccepted)
	post("/queues/keyed", strings.Join(userEvents(200, 10), "\n"), http.StatusAccepted)
	d.MustCtl("stop", "keyed.2")
	d.MustCtl("pop", "keyed.2")

	// Dead letters, with a settled span in their midst.
	for _, body := range []string{"first", "purged", "not UTF-8: \xff\x00"} {
		post("/queues/rejected", body, http.StatusAccepted)
	}
	d.WaitCount("rejected", 0)
	d.MustCtl("dead", "purge", "rejected", fixtureLines[ctl.Item](t, d, "dead", "list", "rejected")[1].ID)

	// Enough bytes that do not compress for a segment's entry to hold several blocks.
	for n := range 3 {
		noise := make([]byte, 24<<10)
		_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(noise) // It never fails.
		post("/queues/large", hex.EncodeToString(noise), http.StatusAccepted)
	}

	// A deferred item, and a retained one that overtook it.
	post("/queues/kept", `"deferred" "retained"`, http.StatusAccepted)
	d.WaitCount("kept", 1)
	d.MustCtl("stop", "kept")

	var content fixtureContent
	post("/endpoint", `{"type":"deploy","tags":["prod","eu"]}`, http.StatusOK).JSON(&content.Endpoint)
	handler := `{"name":"pass-through","config":{"callback":"http://` + fixtureAddr + `/callback"}}`
	post("/subscription", `{"type":"deploy","handler":`+handler+`}`, http.StatusOK).JSON(&content.Subscription)
	post("/publish/"+content.Endpoint, `{"version":1}`, http.StatusNoContent)

	for n := range 3 {
		d.Post("/hooks/shop?try=1", fmt.Sprintf(`{"order":%d}`, n), "X-Shop-Event: paid").Want(http.StatusOK)
	}
	d.MustCtl("inbox", "delete", "2")

	d.MustCtl("websub", "add", "--topic", "advice", "--callback", "http://"+fixtureAddr+"/websub",
		"--secret", "fixture", "--expires", "2200-01-01T00:00:00Z")
	post("/topics?topic=advice", `"Sync first."`, http.StatusNoContent)

	listing, err := json.Marshal(content.readFrom(t, d))
	storageOK(t, err)
	path := fixturePath(t, d)
	if killed {
		d.Kill()
		storageOK(t, os.Remove(d.Socket))
		path = strings.Replace(path, ".zip", "-killed.zip", 1)
	} else {
		d.Stop()
	}
	if _, err := os.Stat(path); err == nil {
		return
	}
	d.WriteFile(filepath.Join(d.DataDir, "content.json"), string(listing))

	storageOK(t, os.MkdirAll("testdata", 0o755))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	storageOK(t, err)
	archive := zip.NewWriter(file)
	storageOK(t, archive.AddFS(os.DirFS(d.DataDir)))
	storageOK(t, archive.Close())
	storageOK(t, file.Close())
}

// fixturePath names the fixture of the format that a daemon has written.
func fixturePath(t *testing.T, d *testkit.Daemon) string {
	format, err := os.ReadFile(filepath.Join(d.DataDir, "format"))
	storageOK(t, err)
	return filepath.Join("testdata", "format-"+strings.TrimSpace(string(format))+".zip")
}

func fixtures(t *testing.T) []string {
	paths, err := filepath.Glob("testdata/format-*.zip")
	storageOK(t, err)
	return paths
}

func TestEveryDiskFormatOpens(t *testing.T) {
	t.Parallel()
	if *makeFixture {
		t.Run("make", func(t *testing.T) { writeFixture(t, false) })
		t.Run("make-killed", func(t *testing.T) { writeFixture(t, true) })
	}
	paths := fixtures(t)
	if present := fixturePath(t, testkit.Start(t, "")); !slices.Contains(paths, present) {
		t.Fatalf("there is no %s; docs/disk-format.md says how to make it", present)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { openFixture(t, path, nil) })
	}
}

func asJSON(t *testing.T, v any) (decoded any) {
	text, err := json.Marshal(v)
	storageOK(t, err)
	storageOK(t, json.Unmarshal(text, &decoded))
	return decoded
}

// holdsAll reports whether two JSON values are equal, but for fields that a later release has added to got.
func holdsAll(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, value := range want {
			if !holdsAll(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		elements, _ := got.([]any)
		return slices.EqualFunc(elements, want, holdsAll)
	}
	return got == want
}

// openFixture reads and delivers all of a fixture. If fill is set, the disk is full until it has been read.
func openFixture(t *testing.T, path string, fill func() (free func()), options ...testkit.Option) {
	archive, err := zip.OpenReader(path)
	storageOK(t, err)
	defer archive.Close()
	listing, err := fs.ReadFile(archive, "content.json")
	storageOK(t, err)
	var want fixtureContent
	storageOK(t, json.Unmarshal(listing, &want))

	sink := fixtureSink(t)
	d := testkit.NewDaemon(t, fixtureConfig, options...)
	storageOK(t, os.CopyFS(d.DataDir, archive))
	free := func() {}
	if fill != nil {
		free = fill()
	}
	d.Start()
	got := want.readFrom(t, d)
	if fill != nil && len(got.Retained) == 0 { // Retained items give way on a full disk.
		want.Retained = nil
	}
	if !holdsAll(asJSON(t, got), asJSON(t, want)) || len(got.Dead) != 2 || len(got.Records) != 2 {
		t.Fatalf("the fixture holds\n%+v\nbut reads as\n%+v", want, got)
	}
	if status := d.MustCtl("status", "keyed.2"); !strings.Contains(status, "state: stopped") {
		t.Errorf("the stopped subqueue has\n%s", status)
	}

	d.Crash()
	free()
	d.WaitCount("keyed", 209)
	testkit.EventuallyEqual(t, "/readyz", http.StatusOK, func() int { return d.Get("/readyz").Status })

	// New events join the old, and each key's go to the subqueue that has its earlier ones.
	d.Admin(http.MethodPost, "/queues/keyed", strings.Join(userEvents(210, 10), "\n")).Want(http.StatusAccepted)
	d.Post("/publish/"+want.Endpoint, `{"version":2}`).Want(http.StatusNoContent)
	homes := map[string]string{}
	for name, items := range want.readFrom(t, d).Waiting {
		for _, it := range items {
			if user, _, keyed := strings.Cut(it.Text, `,"n"`); keyed {
				if home, known := homes[user]; known && home != name {
					t.Fatalf("%s is in both %s and %s", user, home, name)
				}
				homes[user] = name
			}
		}
	}

	sink.SetStatus(http.StatusOK)
	d.MustCtl("start", "keyed", "--all")
	d.MustCtl("start", "kept")
	d.MustCtl("dead", "replay", "rejected", "--all")
	d.MustCtl("drain")
	delivered := func(path string) (requests []testkit.Request) {
		return slices.DeleteFunc(sink.Requests(), func(r testkit.Request) bool {
			return r.URL.Path != path || r.Status != http.StatusOK
		})
	}
	for path, items := range map[string][]ctl.Item{"/large": want.Large, "/kept": want.Deferred} {
		if got := len(delivered(path)); got != len(items) {
			t.Errorf("%s got %d requests, want %d", path, got, len(items))
		}
	}
	testkit.Eventually(t, "the WebSub update", func() bool { return len(delivered("/websub")) > 0 })
	const signature = "sha256=f0384c3fee06c55f8d0617462ffb015cfac51a516ca436a55d3c8f3fd1cbd02a"
	for _, c := range []struct {
		path, first, header, value string
		lines                      int
	}{
		{"/keyed", `{"user"`, "Content-Type", "application/x-ndjson", 219},
		{"/rejected", "first", "Content-Type", "application/octet-stream", 2},
		{"/callback", `{"version":1}`, "X-Hookhub-Tags", "prod,eu", 2},
		{"/forward", `{"order":0}`, "X-Shop-Event", "paid", 3},
		{"/websub", `"Sync first."`, "X-Hub-Signature", signature, 1},
	} {
		requests, lines := delivered(c.path), 0
		for _, r := range requests {
			lines += len(r.Lines())
		}
		if lines != c.lines || !strings.HasPrefix(requests[0].Body, c.first) || requests[0].Header.Get(c.header) != c.value {
			t.Errorf("%s got %d lines, want %d, with %s: %s\n%.1000s",
				c.path, lines, c.lines, c.header, c.value, fmt.Sprint(requests))
		}
	}
	if logs := d.Logs(); strings.Contains(logs, "damage") || strings.Contains(logs, "repaired") {
		t.Error("the fixture needed repair")
	}
}
