package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func refusalLines(d *testkit.Daemon) (lines []string) {
	for line := range strings.Lines(d.Logs()) {
		if strings.Contains(line, "a request was refused") {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestRefusalsAreLoggedAndCounted(t *testing.T) {
	t.Parallel()
	queue := queueConfig(testkit.NewSink(t).URL+"/logs", "format: elasticsearch")
	d := testkit.Start(t, oneTokenForEachRight+queue)
	for i := range 50 {
		d.Post("/queues/q", "not JSON", bearer("secret-publish")).Want(400)
		d.Post("/queues/q", "{}", bearer("secret-wrong"), "X-Forwarded-For: 192.0.2.7").Want(401)
		d.Post(fmt.Sprint("/queues/made-up-", i), "{}").Want(401)
	}
	d.Post("/queues/q/_bulk", "{}", bearer("secret-metrics")).Want(403)
	d.Get("/ui/").Want(401)
	d.Get("/api/queues").Want(401)
	d.Post("/_bulk", "{}").Want(404)
	awaitSeries(t, d, map[string]float64{
		`refusals_total{caller="publisher",code="invalid",queue="q"}`:              50,
		`refusals_total{caller="(anonymous)",code="unauthorized",queue="q"}`:       50,
		`refusals_total{caller="(anonymous)",code="unauthorized",queue="/queues"}`: 50,
		`refusals_total{caller="scraper",code="forbidden",queue="q"}`:              1,
		`refusals_total{caller="(anonymous)",code="not_found",queue="/"}`:          1,
	})
	d.WaitLog("POST /_bulk")
	lines := refusalLines(d)
	if len(lines) > 10 {
		t.Errorf("153 refusals of six kinds took %d lines", len(lines))
	}
	for _, want := range []string{
		`queue=q client=127.0.0.1 caller=publisher request="POST /queues/q" code=invalid cause="line 1`,
		`queue=q client="127.0.0.1 for 192.0.2.7" caller=(anonymous)`,
	} {
		if !strings.Contains(strings.Join(lines, ""), want) {
			t.Errorf("no line has %s:\n%s", want, lines)
		}
	}
	d.Admin("GET", "/api/queues/q", "").Want(200, `"refusals":{"count":101,`)
	d.Admin("GET", "/api/status", "").Want(200, `"refusals":{"count":152,`) // An operator's own are left out.
	if strings.Contains(d.Logs(), "/ui") {
		t.Error("the sign-in page was logged as a refusal")
	}
	if status := d.MustCtl("status"); !strings.Contains(status, "101") || !strings.Contains(status, "refused") {
		t.Errorf("status does not tell of them:\n%s", status)
	}
}

func TestNoTokenIsEverShown(t *testing.T) {
	t.Parallel()
	const secretID = "5f0c2a1e-8d3b-4c7a-9e61-0b2d4f6a8c13"
	queue := queueConfig(testkit.NewSink(t).URL, "max_items: 1")
	d := testkit.Start(t, oneTokenForEachRight+queue+"endpoints: [{id: "+secretID+", type: t}]")
	// Clients do put a token in the wrong place.
	d.Post("/queues/secret-publish", "{}", bearer("secret-publish")).Want(404)
	d.Post("/queues/q?split=secret-shared", "{}", bearer("secret-publish")).Want(400)
	d.Post("/queues/q?token=secret-inbox", "{}", "Authorization: secret-inbox").Want(401)
	d.Post("/"+d.Token(), "{}").Want(404)
	shown := d.Post("/queues/q", "{}", bearer("secret-metrics")).Want(403).Body
	shown += d.Post("/queues/q", "{}", bearer("secret-mistyped")).Want(401).Body
	d.Post("/publish/"+secretID, "{", "Content-Type: application/json").Want(400)
	d.WaitLog("queue=/publish")

	for _, path := range []string{"/metrics", "/api/queues", "/api/status", "/api/ui/about"} {
		shown += d.Admin("GET", path, "").Want(200).Body
	}
	shown += d.Logs() + d.Stdout.String() + d.MustCtl("status")
	for _, secret := range []string{"secret-", secretID, d.Token()} {
		if at := strings.Index(shown, secret); at >= 0 {
			t.Errorf("a secret is shown: %.200s", shown[max(0, at-150):])
		}
	}
}

func TestReadinessFailsBeforeTheDaemonStopsServing(t *testing.T) {
	d, sink := queueTo(t, "/", "max_items: 1")
	d.Get("/readyz").Want(200)
	d.Signal(syscall.SIGTERM)
	testkit.EventuallyEqual(t, "/readyz", 503, func() int { return d.Get("/readyz").Status })
	d.Get("/healthz").Want(200)
	d.Publish("q", `"late"`)
	if code := d.Wait(); code != 0 {
		t.Fatalf("hubd exited with %d", code)
	}
	d.Start()
	wantSameLines(t, sink.WaitLines(1)[:1], []string{`"late"`})
}

func TestCheckPrintsNotesAndTheDaemonLogsThem(t *testing.T) {
	d, _ := queueTo(t, "/logs", "format: elasticsearch, key: user, concurrency: 4")
	r := testkit.Hubd(t, "check", "--config", d.Config)
	if r.Code != 0 || !strings.Contains(r.Stdout, "hub.yaml:2: queues[0].key: note: an _id wins") {
		t.Errorf("%+v", r)
	}
	d.WaitLog("an _id wins")
}
