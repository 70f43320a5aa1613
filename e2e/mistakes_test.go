package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestAnOrderThatIsNotReadWholeChangesNothing(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`inbox:
queues:
  - {id: q, retain: 1h, %[1]s/}
  - {id: other, %[1]s/}`, heldQueue))
	d.MustCtl("stop", "q")
	d.Admin(http.MethodPost, "/queues/q", "1 2 3")
	d.Post("/hooks/shop", "{}")

	for _, order := range []struct{ path, body, cause string }{
		{"/api/queues/q/remove?dry_run=true", `{"all":true}`, "dry_run"},
		{"/api/queues/q/move?where=n>1", `{"to":"other"}`, "where"},
		{"/api/queues/q/resend?to=other", `{"all":true}`, "body"},
		{"/api/queues/q/dead/purge?dry_run=true;", `{"all":true}`, "query"},
		{"/api/queues/q/dead/replay?dry_run=true", `{"all":true}`, "dry_run"},
		{"/api/queues/q/import?dryrun=true", `{"kind":"json","body":"4"}`, "dryrun"},
		{"/api/subqueues/q/pop?id=1", "", `\"id\"`},
		{"/api/subqueues/q/skip?dry_run=true", "", "dry_run"},
		{"/api/subqueues/q/clear?dry_run=true", "", "dry_run"},
		{"/api/inbox/delete?sender=other", `{"all":true}`, "sender"},
		{"/api/inbox/claim?sender=other", `{}`, "sender"},
		{"/api/queues/q/remove", `{"all":true},"dry_run":true}`, "one JSON object"},
		{"/api/queues/q/remove", `{"where":""}`, "the body: a selection's term is empty"},
	} {
		r := d.Admin(http.MethodPost, order.path, order.body)
		if r.Status != http.StatusBadRequest || !strings.Contains(r.Body, order.cause) {
			t.Errorf("%s with %s got %d %s", order.path, order.body, r.Status, r.Body)
		}
	}
	if waiting := d.MustCtl("count", "q"); waiting != "3" {
		t.Errorf("%s items wait, want 3", waiting)
	}
}

func TestAMisspeltSelectionIsRefusedAndNotWidened(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "queues: [{id: q, "+heldQueue+"/}]")
	for _, path := range []string{
		"/api/queues/q/count?wher=n>1",
		"/api/queues/q/items?mach=x&limit=1",
		"/api/queues/q/dead?ids=1",
		"/api/queues/q/dead/summary?from=1h",
		"/api/subscriptions?tags=customer-7",
		"/api/subscriptions?tag=customer-7;",
		"/subscriptions?types=order",
	} {
		if r := d.Admin(http.MethodGet, path, ""); r.Status != http.StatusBadRequest {
			t.Errorf("%s got %d %s", path, r.Status, r.Body)
		}
	}
}

func TestCtlPublishRefusesWhatItWouldStoreAsTheWrongEvents(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`queues:
  - {id: actions, %[1]s/_bulk}
  - {id: documents, format: elasticsearch, index: logs, %[1]s/}
  - {id: json, %[1]s/}
  - {id: raw, format: custom, %[1]s/}`, heldQueue))
	d.Publish("actions", `{"index":{"_index":"a"}}`, `{"n":1}`, `{"delete":{"_index":"a","_id":"1"}}`)
	actions := d.MustCtl("export", "actions")
	records := d.MustCtl("export", "actions", "--json")
	array := "[\n" + strings.ReplaceAll(records, "\n", ",\n") + "]"

	for _, c := range []struct{ args, input, advice string }{
		{"documents", actions, "/queues/documents/_bulk"},
		{"documents", "\uFEFF\r\n{\"create\":{}}\r\n{\"n\":1}\r\n", "/queues/documents/_bulk"},
		{"documents", records, "hubctl import documents"},
		{"json", "\uFEFF" + strings.ReplaceAll(records, ",", ",\r\n  "), "hubctl import json"},
		{"json --split array", array, "hubctl import json"},
		{"raw --split lines", records, "hubctl import raw"},
	} {
		args := strings.Fields("publish " + c.args)
		r := d.CtlStdin(c.input, args...)
		if r.Code != 1 || !strings.Contains(r.Stderr, c.advice) || d.MustCtl("count", args[1]) != "0" {
			t.Errorf("publish %s of %q: %+v", c.args, c.input, r)
		}
	}

	for _, event := range []string{
		`{"index":{"name":"a"}}`,
		`{"index":{"_id":"1"},"took":3}`,
		`{"delete":true}`,
		`{"id":"7","time":"2027-01-02T10:00:00Z","kind":"json","body":"{}"}`,
	} {
		if r := d.CtlStdin(event, "publish", "documents"); r.Code != 0 {
			t.Errorf("the event %s: %+v", event, r)
		}
	}
}

func TestCtlCallsAMistakeInItsArgumentsInvalid(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "queues: [{id: q, "+heldQueue+"/}]")
	for _, args := range []string{
		"remove q", "count", "count q --nope", "dead nope", "inbox show x",
		"subscription add --type a", "endpoint add --type a --set 1", "import q missing.json",
	} {
		r := d.Ctl(strings.Fields("--json " + args)...)
		if code := gjson.Get(r.Stderr, "code").Str; code != "invalid" {
			t.Errorf("%s: %+v", args, r)
		}
	}
}

func TestASubscriptionThatIsPutBackAsShownKeepsItsSecrets(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "")
	put := func(config string) testkit.Response {
		body := `{"type":"order","handler":{"name":"pass-through","config":` + config + `}}`
		return d.Admin(http.MethodPut, "/subscription/shop", body)
	}
	for _, config := range []string{
		`{"callback":"http://127.0.0.1:1/","username":"shop","password":"secret"}`,
		`{"callback":"http://127.0.0.1:1/","headers":{"X-Key":"secret"}}`,
		`{"callback":"http://127.0.0.1:1/","headers":["X-Key: secret"]}`,
		`{"callback":"http://127.0.0.1:1/?api_key=secret"}`,
	} {
		if r := put(config); r.Status != http.StatusOK {
			t.Fatalf("%s got %d %s", config, r.Status, r.Body)
		}
		shown := gjson.Get(d.Admin(http.MethodGet, "/subscription/shop", "").Body, "handler_config").Raw
		if r := put(shown); r.Status != http.StatusBadRequest || !strings.Contains(r.Body, "masked") {
			t.Errorf("%s got %d %s", shown, r.Status, r.Body)
		}
	}
	for range 2 {
		if r := put(`{"callback":"http://127.0.0.1:1/a***b"}`); r.Status != http.StatusOK {
			t.Errorf("stars that hide nothing got %d %s", r.Status, r.Body)
		}
	}

	if r := d.Ctl("subscription", "list", "--type", "refund"); !strings.Contains(r.Stderr, "found no subscription") {
		t.Errorf("a list that leaves out the only subscription: %+v", r)
	}
}
