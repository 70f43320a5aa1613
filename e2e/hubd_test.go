package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestCheckListsEveryProblemAndWritesNothing(t *testing.T) {
	t.Parallel()
	dir := testkit.TempDir(t)
	file := filepath.Join(dir, "my hub.yaml")
	check := func(config string, flags ...string) testkit.Result {
		if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		return testkit.Hubd(t, append([]string{"check", "--config", file}, flags...)...)
	}
	r := check("queues:\n  - id: a\n    url: ftp://x\n    max_itmes: 5\n")
	if r.Code != 1 || !strings.Contains(r.Stderr, "my hub.yaml:3: queues[0].url:") ||
		!strings.Contains(r.Stderr, "my hub.yaml:4:") ||
		!strings.Contains(r.Stderr, "max_items") {
		t.Errorf("%+v", r)
	}
	secret := "queues: [{id: a, url: 'http://127.0.0.1/', username: u, password: '${BULKHUB_TEST_UNSET}'}]"
	if a, b := check(secret), check(secret, "--no-secrets"); a.Code != 1 || b.Code != 0 {
		t.Errorf("%+v, %+v", a, b)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("check left %v", entries)
	}
	if r := testkit.Hubd(t, "schema"); !json.Valid([]byte(r.Stdout)) {
		t.Errorf("%+v", r)
	}
}

func TestThePrintedCommandsWork(t *testing.T) {
	t.Parallel()
	bash := testkit.Need(t, "bash")
	testkit.Need(t, "curl")
	sink := testkit.NewSink(t)
	sink.Respond(testkit.Bulk(nil))
	for name, start := range map[string]func() *testkit.Daemon{
		"bare":    func() *testkit.Daemon { return testkit.Start(t, "") },
		"url":     func() *testkit.Daemon { return testkit.Start(t, "", testkit.WithArgs("--url", sink.URL+"/logs/_bulk")) },
		"actions": func() *testkit.Daemon { return testkit.Start(t, queueConfig(sink.URL+"/_bulk", "format: ndjson")) },
		"token": func() *testkit.Daemon {
			return testkit.Start(t, "auth: {publish_token: publish-secret}\n"+queueConfig(sink.URL, "format: custom"))
		},
	} {
		d := start()
		testkit.Eventually(t, "the greeting", func() bool { return strings.HasSuffix(d.Stdout.String(), " status\n") })
		_, commands, _ := strings.Cut(d.Stdout.String(), "\n")
		r := testkit.Command{
			Path: bash, Args: []string{"-ec", `curl() { command curl -sSf "$@"; }` + "\n" + commands}, Dir: d.Dir,
			Env: []string{"PATH=" + filepath.Dir(testkit.Bin(t, "hubctl")) + ":" + os.Getenv("PATH")},
		}.Run(t)
		if r.Code != 0 {
			t.Errorf("%s: %s: %+v", name, commands, r)
		}
	}
	sink.WaitRequests(3)
}

func TestURLWithoutAnIndexDoesNotStart(t *testing.T) {
	t.Parallel()
	if r := testkit.Hubd(t, "--url", "http://127.0.0.1:9200/_bulk"); r.Code != 1 || !strings.Contains(r.Stderr, "index") {
		t.Fatalf("%+v", r)
	}
}
