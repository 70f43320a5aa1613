package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func TestAClaimHoldsAcrossACrash(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	for _, sender := range []string{"bank", "shop", "shop", "shop"} {
		d.Post("/hooks/"+sender, "x").Want(200)
	}
	claim := func(body string) (ids []uint64) {
		var records []ctl.Record
		d.Admin(http.MethodPost, "/api/inbox/claim", body).Want(200).JSON(&records)
		for _, r := range records {
			ids = append(ids, r.ID)
		}
		return ids
	}
	for _, body := range []string{`{"lease":"0s"}`, `{"lease":"soon"}`, `{"lease":"2d"}`, `{"limit":-1}`, `{"sendr":""}`} {
		d.Admin(http.MethodPost, "/api/inbox/claim", body).Want(400)
	}
	first := claim(`{"sender":"shop","limit":2,"lease":"1h"}`)
	d.Crash()
	second := claim(`{"limit":9,"lease":"50ms"}`)
	if got := fmt.Sprint(first, second); got != "[2 3] [1 4]" {
		t.Errorf("the claims got %s", got)
	}
	testkit.EventuallyEqual(t, "the next claim", "[1 4]", func() string { return fmt.Sprint(claim(`{"limit":9}`)) })
	d.Admin(http.MethodPost, "/api/inbox/claim", "{}").Want(200, "[]")
	wantInbox(t, d, "", "[1 2 3 4]")
}

// lockingHandler notes each record that it is given, and whether another handler had it at that moment.
const lockingHandler = `exec 9>"locks/$HUB_INBOX_ID"; flock -n 9 || echo "$HUB_INBOX_ID" >>shared
read -r body; echo "$body" >>handled`

// workUnderKills has four workers, spread over the nodes, handle every record while they are killed at random.
// Half way it calls disturb, which may cost every worker its records once more.
func workUnderKills(t *testing.T, nodes []*testkit.Daemon, disturb func()) {
	testkit.Need(t, "flock")
	const workerCount, parallel = 4, 2
	records, dir, random := testkit.Size(160, 10_000), t.TempDir(), rand.New(rand.NewPCG(1, 1))
	fillInbox(t, nodes[0], records, func(n int) string { return fmt.Sprintln(n) })
	if err := os.Mkdir(filepath.Join(dir, "locks"), 0o700); err != nil {
		t.Fatal(err)
	}
	start := func(n int) *proc.Process {
		c := nodes[n%len(nodes)].CtlCommand("inbox", "work", "--parallel", fmt.Sprint(parallel),
			"--lease", fmt.Sprint(testkit.Size(3, 10), "s"), "--", "sh", "-c", lockingHandler)
		c.Dir = dir
		return c.Start(t)
	}
	lines := func(name string) []string {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.Fields(string(data))
	}
	var workers []*proc.Process
	for n := range workerCount {
		workers = append(workers, start(n))
	}
	kills := testkit.Size(4, 50)
	for kill := 1; kill <= kills; kill++ {
		testkit.Eventually(t, "progress", func() bool { return len(lines("handled")) >= records*kill/(kills+1) })
		n := random.IntN(workerCount)
		workers[n].Stop(os.Kill)
		workers[n] = start(n)
		if kill == kills/2 {
			disturb()
		}
	}
	testkit.EventuallyEqual(t, "the records", "[]", func() string { return inboxIDs(nodes[0], "limit=3") })
	handled, distinct := lines("handled"), map[string]bool{}
	for _, body := range handled {
		distinct[body] = true
	}
	repeats := len(handled) - len(distinct)
	if len(distinct) != records || len(lines("shared")) > 0 || repeats > (kills+workerCount)*parallel {
		t.Errorf("%d of %d records were handled, and %v by two at once", len(distinct), records, lines("shared"))
	}
	t.Logf("%d records, %d kills, %d repeats", records, kills, repeats)
}

// fillInbox stores n records, from several connections.
func fillInbox(t *testing.T, d *testkit.Daemon, n int, body func(int) string) {
	const connections = 8
	var senders sync.WaitGroup
	for first := range connections {
		senders.Go(func() {
			for i := first; i < n; i += connections {
				if r, err := testkit.Try(t, http.MethodPost, d.URL+"/hooks/shop", body(i)); r.Status != http.StatusOK {
					t.Errorf("request %d got %d %s (%v)", i, r.Status, r.Body, err)
					return
				}
			}
		})
	}
	senders.Wait()
}

func TestInboxWorkersThatAreKilledMissAndShareNothing(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	workUnderKills(t, []*testkit.Daemon{d}, d.Crash)
}

func TestInboxWork(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	d.Post("/hooks/shop", "bad").Want(200)
	d.Post("/hooks/shop?q=1", "good", "X-Event: $(exit 9)").Want(200)
	d.Post("/hooks/bank", "theirs").Want(200)
	const script = `body=$(cat); [ "$body" != bad ] &&
echo "$HUB_INBOX_ID $HUB_INBOX_QUERY $HUB_INBOX_HEADER_X_EVENT $body"`
	r := d.Ctl("inbox", "work", "--sender", "shop", "--once", "--", "sh", "-c", script)
	if r.Code != 1 || r.Stdout != "2 q=1 $(exit 9) good\n" || !strings.Contains(r.Stderr, "record 1: exit status 1") {
		t.Errorf("got %+v", r)
	}
	if r := d.Ctl("inbox", "work", "--", "./absent"); r.Code != 1 || !strings.Contains(r.Stderr, "cannot run") {
		t.Errorf("with no such command: %+v", r)
	}
	wantInbox(t, d, "", "[1 3]")

	worker := d.CtlCommand("inbox", "work", "--sender", "shop", "--", "sh", "-c", script).Start(t)
	testkit.Eventually(t, "a failure", func() bool { return strings.Contains(worker.Stderr.String(), "next try") })
	d.Crash()
	d.Post("/hooks/shop", "later").Want(200)
	testkit.EventuallyEqual(t, "the records", "[1 3]", func() string { return inboxIDs(d, "") })
	worker.Stop(syscall.SIGTERM)
	if code := worker.Wait(); code != 0 || worker.Stdout.String() != "4   later\n" {
		t.Errorf("exit %d after %q", code, worker.Stdout.String())
	}
}
