package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// operated is a daemon whose queues all send to one sink.
type operated struct {
	*testkit.Daemon
	t    *testing.T
	sink *testkit.Sink
}

// operate starts a daemon with a queue for each of the given runs of keys.
func operate(t *testing.T, queues ...string) operated {
	t.Parallel()
	o := operated{t: t, sink: testkit.NewSink(t)}
	o.Daemon = testkit.Start(t, o.config(queues...))
	return o
}

func (o operated) config(queues ...string) string {
	config := "queues:\n"
	for _, keys := range queues {
		config += fmt.Sprintf("  - {url: %q, %s}\n", o.sink.URL+"/_doc", keys)
	}
	return config
}

// prints requires a command's whole standard output to match a pattern.
func (o operated) prints(command, pattern string) {
	o.t.Helper()
	if got := o.MustCtl(strings.Fields(command)...); !regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString(got) {
		o.t.Fatalf("hubctl %s printed\n%s\nwant\n%s", command, got, pattern)
	}
}

func (o operated) refuses(command, message string) {
	o.t.Helper()
	wantCtlFailure(o.t, o.Ctl(strings.Fields(command)...), message)
}

func (o operated) items(command string) (items []ctl.Item) {
	o.t.Helper()
	for line := range strings.Lines(o.MustCtl(strings.Fields(command + " --json")...)) {
		var item ctl.Item
		if err := json.Unmarshal([]byte(line), &item); err != nil {
			o.t.Fatalf("hubctl %s printed %q: %v", command, line, err)
		}
		items = append(items, item)
	}
	return items
}

func (o operated) waitFor(command, text string) {
	o.t.Helper()
	testkit.Eventually(o.t, fmt.Sprintf("hubctl %s to print %q", command, text), func() bool {
		return strings.Contains(o.Ctl(strings.Fields(command)...).Stdout, text)
	})
}

func wantCtlFailure(t *testing.T, r testkit.Result, message string) {
	t.Helper()
	if r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, message) {
		t.Fatalf("got %+v, want exit 1, no output and an error with %q", r, message)
	}
}

func TestHubctlSubqueueCommands(t *testing.T) {
	o := operate(t, "id: q, concurrency: 2, max_items: 10, min_items: 10")
	o.refuses("head q", "q is empty")
	o.refuses("count q.3", "q.3")
	o.refuses("count nope --all", "nope")
	o.Publish("q", testkit.Events(0, 7)...)

	if r := o.Ctl("count", "q"); r.Stdout != "4\n" || !strings.Contains(r.Stderr, "q.2") {
		t.Fatalf("want 4 and a note on the other subqueue, got %+v", r)
	}
	if r := o.Ctl("count", "q.2", "--all", "--json"); r.Stdout != `{"count":7}`+"\n" || r.Stderr != "" {
		t.Fatalf("want 7 and no note, got %+v", r)
	}
	o.prints("status q.2", "state: running\nstatus: idle\nrequests-sent: 0\nrequests-failed: 0\nitem-sent: 0\n"+
		"items: 3\nbytes: 21\noldest: \\w+s\ndead: 0")
	o.prints("status q --all", "(?s)name: q\n.*items: 4\n.*\n\nname: q.2\n.*items: 3\n.*")
	o.prints("status q --json", `{"name":"q",.*"items":4,.*}`)
	o.prints("status", "QUEUE .* DEAD\nq +running +idle +4 .*\nq.2 +running +idle +3 .*\nTOTAL +7 +49 B .*")
	o.prints("status --json", `\[{"id":"q",.*"published":7,.*}\]`)
	o.prints("head q", `{"n":0}`)
	o.prints("head q.2 -n 2", `{"n":1}\n{"n":3}`)
	o.prints("head q --all", `{"n":0}\n{"n":1}`)

	o.refuses("pop q", "stop")
	o.refuses("clear q", "stop")
	o.prints("stop q", "q: stopped")
	o.refuses("clear q --all", "q.2 is running")
	o.prints("pop q", `{"n":0}`)
	o.prints("stop q --all --json", `\[{"name":"q","state":"stopped".*{"name":"q.2","state":"stopped".*\]`)
	o.prints("pop q --all", `{"n":2}\n{"n":1}`)
	if popped := o.items("pop q.2"); len(popped) != 1 || popped[0].Body() != `{"n":3}` {
		t.Fatalf("popped %+v", popped)
	}
	o.prints("clear q.2", "q.2: removed 1 item")
	o.refuses("pop q.2", "empty")

	o.Restart()
	o.prints("status q", "(?s)state: stopped\n.*items: 2\n.*")
	o.prints("start-one q", "q: started.*")
	if got := o.sink.WaitRequests(2); got[0].Body != "{\"n\":4}\n" || got[1].Body != "{\"n\":6}\n" {
		t.Fatalf("start-one sent %+v", got)
	}
	o.prints("start q --all", "q: started\nq.2: started")
	o.Publish("q", testkit.Events(7, 20)...)
	if got := o.sink.WaitRequests(4); len(got[2].Lines()) != 10 || len(got[3].Lines()) != 10 {
		t.Fatalf("after start it sent %+v", got[2:])
	}
}

func TestHubctlOnAFailingQueue(t *testing.T) {
	o := operate(t, "id: q, retry: {min: 1h, max: 1h}")
	if r := o.Ctl("last-error", "q"); r != (testkit.Result{Stderr: "No last error\n", Code: 1}) {
		t.Fatalf("got %+v", r)
	}
	o.sink.SetReply(testkit.Reply{Status: 503, Body: "busy \x1b[2J now"})
	o.Publish("q", `{"n":1}`)
	o.waitFor("status q", "status: retrying (in ")
	o.prints("last-error q", `503 .*busy.* now\n20\S+Z \(\w+ ago\)`)
	o.prints("last-error q --all --json", `\[{"name":"q","time":".*","status":503,"reason":".*busy.*"}\]`)
	o.prints("status q", "(?s).*\nerror: [^\n]*503[^\n]*\nrequests-sent.*requests-failed: 1\n.*")
	for _, command := range []string{"status", "status q", "last-error q"} {
		o.prints(command, "[^\x1b]*503[^\x1b]*")
	}
	o.refuses("drain q --timeout 0.3", "not empty after 300ms\nq: 1 item waiting")

	o.sink.SetStatus(200)
	o.MustCtl("start", "q")
	o.WaitCount("q", 0)
}

func TestHubctlDrain(t *testing.T) {
	o := operate(t, "id: a, min_items: 50, max_items: 50, concurrency: 2", "id: b, min_items: 50, max_items: 50")
	o.Publish("a", testkit.Events(0, 5)...)
	o.Publish("b", testkit.Events(5, 2)...)
	o.prints("drain a", "a: empty")
	o.prints("count a --all", "0")
	o.prints("count b", "2")
	o.prints("drain --timeout 1m --json", `{"drained":\["a","b"\]}`)
	if got := o.sink.Lines(); len(got) != 7 {
		t.Fatalf("delivered %q", got)
	}
	o.refuses("drain nope", "nope")
}

func TestHubctlExportAndMove(t *testing.T) {
	o := operate(t, "id: a, concurrency: 2", "id: b", "id: c, max_items: 1000")
	o.MustCtl("stop", "a", "--all")
	o.MustCtl("stop", "b")
	o.prints("export a", "")
	events := append(testkit.Events(0, 3000), `{"z": 1.50, "a":"\u00e9\n<é>"}`, `"`+strings.Repeat("long", 100_000)+`"`)
	o.Publish("a", events...)
	slices.Sort(events)
	wantEvents := func(what string, got []string) {
		t.Helper()
		slices.Sort(got)
		if !slices.Equal(got, events) {
			t.Fatalf("%s has %d events that are not the %d published", what, len(got), len(events))
		}
	}

	exported := o.MustCtl("export", "a")
	wantEvents("the export", strings.Split(exported, "\n"))
	o.Post("/queues/b", exported).Want(202)
	if o.MustCtl("export", "b") != exported {
		t.Fatal("an export that was published again came out differently")
	}

	o.refuses("move a nope", "nope")
	o.refuses("move a a", "hubctl: ")
	o.prints("move a c", "Moved 3002 items from a to c")
	o.prints("count a --all", "0")
	wantEvents("the destination", o.sink.WaitLines(len(events)))
}

func TestHubctlKeepsBinaryItems(t *testing.T) {
	o := operate(t, "id: q, format: custom")
	o.MustCtl("stop", "q")
	const binary = "\xff\x00\x1b\nrest"
	o.Post("/queues/q", binary).Want(202)
	if r := o.Ctl("export", "q"); r.Stdout != binary+"\n" || !strings.Contains(r.Stderr, "--json") {
		t.Fatalf("want the bytes and a note on their boundaries, got %+v", r)
	}
	for _, command := range []string{"export q", "head q", "pop q"} {
		if got := o.items(command); len(got) != 1 || string(got[0].Binary) != binary {
			t.Fatalf("%s gave %+v", command, got)
		}
	}
}

func TestHubctlDeadLetters(t *testing.T) {
	o := operate(t, "id: q")
	o.prints("dead list q", "")
	o.sink.SetReply(testkit.Reply{Status: 400, Body: "bad field"})
	o.Publish("q", testkit.Events(0, 5)...)
	o.waitFor("status q", "dead: 5")
	o.sink.SetStatus(200)

	dead := o.items("dead list q")
	for i, want := range testkit.Events(0, 5) {
		d := dead[i]
		if d.Body() != want || d.Status != 400 || !strings.Contains(d.Reason, "bad field") || d.Time.Before(d.Arrived) {
			t.Fatalf("dead letter %d is %+v", i, d)
		}
	}
	o.prints("dead list q -n 1", "ID +TIME +STATUS +REASON +BODY\n"+dead[0].ID+` .* 400 .*bad field +{"n":0}`)
	o.prints("dead show q "+dead[3].ID,
		"id: "+dead[3].ID+"\ntime: .*\narrived: .*\nstatus: 400\nreason: .*bad field\nbody:\n"+`{"n":3}`)

	o.refuses("dead purge q", "--all")
	o.refuses("dead purge q --all "+dead[0].ID, "either")
	o.refuses("dead replay q 17", "not an event id")
	for _, body := range []string{"", "{}", `{"ids":[]}`, `{"ids":null}`, `{"id":["x"],"all":true}`} {
		o.Admin("POST", "/api/queues/q/dead/purge", body).Want(400)
	}
	o.prints("dead purge q "+dead[0].ID+" "+dead[0].ID, "Purged 1 dead letter")
	o.refuses("dead show q "+dead[0].ID, dead[0].ID)
	o.refuses("dead replay q "+dead[1].ID+" "+dead[0].ID, dead[0].ID)
	o.prints("dead replay q "+dead[2].ID, "Replayed 1 dead letter")
	o.prints("dead purge q --json "+dead[3].ID, `{"count":1}`)
	o.prints("dead replay q --all", "Replayed 2 dead letters")
	if got := o.sink.WaitLines(3); !slices.Equal(got, []string{`{"n":2}`, `{"n":1}`, `{"n":4}`}) {
		t.Fatalf("delivered %q", got)
	}
	o.prints("dead purge q --all", "Purged 0 dead letters")
}

func TestHubctlReloadAndOrphans(t *testing.T) {
	o := operate(t, "id: old, concurrency: 3, min_items: 9, max_items: 9")
	o.Publish("old", testkit.Events(0, 2)...)
	o.WriteConfig(o.config("id: new, max_itmes: 3"))
	o.refuses("reload", "max_itmes")
	o.refuses("reload --json", `{"code":"invalid"`)
	o.prints("status old", "(?s)state: running.*")

	o.WriteConfig(o.config("id: new"))
	o.prints("reload", "Reloaded")
	o.prints("count new", "0")
	o.waitFor("status old", "state: orphaned")
	o.prints("clear old", "old: removed 1 item")
	o.prints("clear old --all --json", `{"count":1}`)
	o.prints("status", "QUEUE.*\nnew .*\nTOTAL.*")
}

func TestHubctlFindsTheDaemon(t *testing.T) {
	o := operate(t, "id: q")
	run := func(dir, env string, args ...string) testkit.Result {
		return testkit.Command{
			Path: testkit.Bin(t, "hubctl"), Args: append(args, "count", "q"), Dir: dir,
			Env: append([]string{"HUB_SOCKET=", "HUB_TOKEN="}, strings.Fields(env)...),
		}.Run(t)
	}
	elsewhere := t.TempDir()
	absent := filepath.Join(elsewhere, "absent.sock")
	token := o.MustCtl("token")
	for way, r := range map[string]testkit.Result{
		"--socket":    run(elsewhere, "HUB_SOCKET="+absent, "--socket", o.Socket),
		"$HUB_SOCKET": run(elsewhere, "HUB_SOCKET="+o.Socket),
		"--config":    run(elsewhere, "", "--config", o.Config),
		"./hub.yaml":  run(o.Dir, ""),
		"--server":    run(elsewhere, "HUB_TOKEN="+token, "--server", o.URL),
	} {
		if r != (testkit.Result{Stdout: "0\n"}) {
			t.Errorf("by %s: %+v", way, r)
		}
	}
	wantCtlFailure(t, run(elsewhere, "", "--server", o.URL), "$HUB_TOKEN")
	wantCtlFailure(t, run(elsewhere, "HUB_TOKEN=wrong", "--server", o.URL), "$HUB_TOKEN")
	wantCtlFailure(t, run(o.Dir, "", "--socket", ""), "--socket is empty")
	wantCtlFailure(t, run(o.Dir, "", "--config", "absent.yaml"), "absent.yaml")
	wantCtlFailure(t, run(o.Dir, "HUB_SOCKET="+absent, "--config", o.Config), "comes before --config")
	o.Kill()
	o.refuses("status", "Start hubd again")
	o.Start()
	o.prints("token --json", `{"token":"`+regexp.QuoteMeta(token)+`"}`)
	o.Stop()
	o.refuses("status --watch", "no such socket")
}

func TestHubctlWithALongSocketPath(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep", 40))
	d := testkit.Start(t, "queues: []", testkit.WithDataDir(dir))
	if info, err := os.Stat(filepath.Join(dir, "hubd.sock")); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the socket is %v: %v", info, err)
	}
	if got := d.MustCtl("status", "--json"); got != "[]" {
		t.Fatalf("got %q", got)
	}
}

func TestHubctlWatchAndCompletion(t *testing.T) {
	o := operate(t, "id: elastic, concurrency: 2, min_items: 9, max_items: 9", "id: logs")
	watch := o.CtlCommand("status", "elastic", "--watch").Start(t)
	testkit.Eventually(t, "the first view", func() bool { return strings.Contains(watch.Stdout.String(), "items: 0") })
	o.Restart()
	o.Publish("elastic", "{}")
	testkit.Eventually(t, "a view of the item", func() bool { return strings.Contains(watch.Stdout.String(), "items: 1") })

	for typed, want := range map[string]string{
		"stop e":      "elastic\nelastic.2\n",
		"dead list ":  "elastic\nlogs\n",
		"move logs ":  "elastic\n",
		"count logs ": "",
	} {
		args := append([]string{"__complete", "--socket", o.Socket}, strings.Split(typed, " ")...)
		if got := testkit.Hubctl(t, args...).Stdout; got != want+":4\n" {
			t.Errorf("%q completes to %q", typed, got)
		}
	}
}

func TestHubctlUsage(t *testing.T) {
	t.Parallel()
	if r := testkit.Hubctl(t, "--version"); r.Code != 0 || !regexp.MustCompile(`^hubctl \S+\n$`).MatchString(r.Stdout) {
		t.Errorf("--version: %+v", r)
	}
	const commands = "status stop start start-one count head skip pop clear last-error " +
		"drain attempts export import move remove resend dead reload token"
	for _, command := range strings.Fields(commands) {
		if r := testkit.Hubctl(t, command, "--help"); r.Code != 0 || !strings.Contains(r.Stdout, "Examples:") {
			t.Errorf("%s --help: %+v", command, r)
		}
	}
	for command, message := range map[string]string{
		"stop":                 "Usage: hubctl stop Q",
		"stop a b":             `"b" is one argument too many`,
		"stauts":               "status",
		"dead prune q":         `unknown command "prune"`,
		"drain --timeout soon": "such as 90s",
		"count q --every":      "hubctl count --help",
	} {
		wantCtlFailure(t, testkit.Hubctl(t, strings.Fields(command)...), message)
	}
}
