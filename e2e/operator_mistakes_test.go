package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestADryRunFailsWhereItsCommandWould(t *testing.T) {
	const bulk = "format: elasticsearch, index: logs"
	o := operate(t, "id: q, retain: 1h", "id: actions, "+bulk, "id: strict, indices: [logs], "+bulk,
		"id: small, max_size: 1MiB")
	o.Publish("q", `{"n":1}`, `2`)
	o.MustCtl("drain", "q")
	for _, id := range []string{"q", "actions", "strict", "small"} {
		o.MustCtl("stop", id)
	}
	o.Publish("q", append(testkit.Events(0, 9000), `3`)...)
	o.Post("/queues/actions/_bulk", `{"index":{"_index":"other"}}`+"\n{}\n").Want(http.StatusOK)
	file := o.WriteFile("actions.ndjson", o.MustCtl("export", "actions", "--json"))

	for command, cause := range map[string]string{
		"move actions q":             "is not a bulk queue",
		"move actions strict":        "other",
		"resend q --all --to strict": "JSON objects only",
		"import strict " + file:      "other",
	} {
		o.refuses(command+" --dry-run", cause)
		o.refuses(command, cause)
	}
	o.prints("move q strict --where n<5 --dry-run", "Would move 5 items from q to strict")
	o.refuses("move q strict --dry-run", "JSON objects only (8192 would be done before that)")
	o.prints("count strict", "0")
	o.refuses("move q strict", "JSON objects only (8192 done before that)")

	if r := o.Ctl("move", "q", "small", "--dry-run"); r.Code != 0 || r.Stderr != "" {
		t.Errorf("a move that fits: %+v", r)
	}
	o.Publish("q", noisyEvents(0, 10000)...)
	if r := o.Ctl("move", "q", "small", "--dry-run"); r.Code != 0 || !strings.Contains(r.Stderr, "max_size") {
		t.Errorf("a move that does not fit: %+v", r)
	}
}

func TestSkipNamesTheWayOutForAnItemBehindADeferredOne(t *testing.T) {
	o := operate(t, "id: q, ordered: false, key: k, retry: {min: 1h, max: 1h}")
	o.failOn("bad")
	o.Publish("q", `{"k":1,"bad":1}`, `{"k":1,"n":2}`, `{"k":1,"n":3}`)
	o.waitFor("status q", "deferred: 3")
	o.MustCtl("stop", "q")
	items := o.items("export q")
	first, second := items[0].ID, items[1].ID

	o.Admin(http.MethodPost, "/api/subqueues/q/skip?id="+second, "").
		Want(http.StatusConflict, first, "hubctl remove q "+second)
	o.prints("skip q", "q: skipped "+first+".*")
	o.refuses("skip q", "`hubctl start q` has it tried, and `hubctl remove q "+second+"`")
	o.prints("remove q "+second, "Removed 1 item")
	o.MustCtl("start", "q")
	wantSameLines(t, o.sink.WaitLines(1), []string{`{"k":1,"n":3}`})
}

func TestThePlainRouteRefusesActionLinesButNoDocument(t *testing.T) {
	o := operate(t, "id: q, format: elasticsearch, index: logs", "id: json")
	o.MustCtl("stop", "q")
	const actions = `{"index":{"_index":"a"}}` + "\n" + `{"n":1}` + "\n" + `{"delete":{"_id":"1"}}` + "\n"
	for _, body := range []string{
		actions,
		strings.Repeat(actions, 100) + "{",
		"\uFEFF\r\n" + strings.ReplaceAll(actions, "\n", "\r\n"),
		strings.ReplaceAll(actions, "\n", ""), // as curl -d sends a file
		`{ "create" : { } }` + "\n{}",
		`{"delete":{"_index":"a","_id":"1"}}`,
	} {
		o.Post("/queues/q", body).Want(http.StatusBadRequest, "/queues/q/_bulk")
	}
	o.prints("count q", "0")

	o.Post("/queues/json", actions).Want(http.StatusAccepted)
	o.Post("/queues/q?split=array", `[{"delete":{"_id":"1"}}]`).Want(http.StatusAccepted)
	for _, documents := range [][]string{
		{`{"index":{}}`},
		{`{"index":7}`, `{"n":1}`},
		{`{"index":{"name":"a"}}`, `{"n":1}`},
		{`{"index":{"name":null}}`, `{"n":1}`},
		{`{"index":{"_id":"1"},"took":3}`, `{"n":1}`},
		{`{"create":{"version":1}}`, `{"create":{"version":2}}`},
		{`{"create":{"version":1}}`, `{"n":1}`, `{"n":2}`},
		{`{"delete":{"_id":"1"}}`, `{"n":1}`},
		{`{"n":1}`, `{"index":{}}`, `{"n":2}`},
	} {
		o.Post("/queues/q", strings.Join(documents, "\n")).
			Want(http.StatusAccepted, fmt.Sprintf(`"accepted":%d`, len(documents)))
	}
}
