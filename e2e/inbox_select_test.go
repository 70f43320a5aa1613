package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func wantPrinted(t *testing.T, d *testkit.Daemon, want string, args ...string) {
	t.Helper()
	if got := d.MustCtl(args...); got != want {
		t.Fatalf("%q printed %q, want %q", args, got, want)
	}
}

func TestInboxSelectsRecordsAndRetainsDeletedOnes(t *testing.T) {
	t.Parallel()
	app := testkit.NewSink(t)
	const config = "inbox: {retain: %s, senders: {bank: {}, shop: {forward: {url: %q}}}}"
	d := testkit.Start(t, fmt.Sprintf(config, "7d", app.URL))
	d.Post("/hooks/shop", `{"order":4711}`).Want(200)
	d.Post("/hooks/shop", `{"order":1}`).Want(200)
	d.Post("/hooks/bank", "order=4711&note=a+b", "Content-Type: application/x-www-form-urlencoded").Want(200)
	d.Post("/hooks/bank", inboxGzip(`{"order":4711}`), "Content-Encoding: gzip").Want(200)
	for query, want := range map[string]string{
		"match=4711": "[1 3 4]", "match=a+b": "[3]", "match=4711&order=newest&limit=2": "[4 3]",
		"where=order==4711&sender=bank": "[3 4]", "where=order!=4711": "[2]",
		"since=1h": "[1 2 3 4]", "until=1h": "[]", "delivered=true": "[]",
	} {
		wantInbox(t, d, query, want)
	}
	d.Admin(http.MethodGet, "/api/inbox/summary?match=4711", "").Want(200, `"records":3`)
	for _, body := range []string{
		`{}`, `{"delivered":true}`, `{"match":""}`, `{"ids":[],"match":"1"}`, `{"where":"a =="}`, `{"all":true,"bound":"x"}`,
	} {
		d.Admin(http.MethodPost, "/api/inbox/delete", body).Want(400)
	}
	wantPrinted(t, d, `{"count":3}`, "inbox", "delete", "--match", "4711", "--dry-run", "--json")
	wantPrinted(t, d, "Would replay 1 record", "inbox", "replay", "--match", "4711", "--dry-run")

	var confirmed ctl.Result
	d.Admin(http.MethodPost, "/api/inbox/delete", `{"match":"4711","dry_run":true}`).Want(200).JSON(&confirmed)
	d.Post("/hooks/bank", "4711 came later").Want(200)
	d.Admin(http.MethodPost, "/api/inbox/delete", fmt.Sprintf(`{"match":"4711","bound":%q}`, confirmed.Bound)).
		Want(200, `{"count":3}`)
	app.WaitLines(2)
	d.Restart()
	wantInbox(t, d, "", "[2 5]")
	wantInbox(t, d, "delivered=true", "[1 3 4]")
	d.Admin(http.MethodGet, "/api/inbox/1", "").Want(404)
	d.Admin(http.MethodGet, "/api/inbox/1?delivered=true", "").Want(200, `"deleted":"20`)
	wantPrinted(t, d, `{"count":1,"skipped":2}`, "inbox", "replay", "--delivered", "--since", "1h", "--json")
	if got := app.WaitLines(3); !slices.Equal(got[2:], got[:1]) {
		t.Errorf("forwarded %q", got)
	}
	wantPrinted(t, d, "Deleted 2 records", "inbox", "delete", "--delivered", "--all", "--sender", "bank")
	d.Crash()
	wantInbox(t, d, "delivered=true", "[1]")
	d.Reload(fmt.Sprintf(config, "0", app.URL))
	wantInbox(t, d, "delivered=true", "[]")
	wantInbox(t, d, "", "[2 5]")
}

func TestNoRecordIsDeletedWithoutItsEvent(t *testing.T) {
	t.Parallel()
	notices := testkit.NewSink(t)
	const config = `
queues: [{id: notices, url: %q, subscribe: {type: inbox.deleted}, max_size: %s}]
inbox: {retain: 1h, on_delete: {type: inbox.deleted}}
`
	d := testkit.Start(t, fmt.Sprintf(config, notices.URL, "4KiB"))
	d.MustCtl("stop", "notices")
	var want []string
	for id := 1; ; id++ {
		d.Post("/hooks/shop", "x").Want(200)
		want = append(want, fmt.Sprintf(`{"id":%d,"sender":"shop"}`, id))
		if r := d.Admin(http.MethodDelete, fmt.Sprint("/api/inbox/", id), ""); r.Status != http.StatusNoContent {
			r.Want(503, "on_delete")
			break
		}
	}
	d.Crash()
	wantInbox(t, d, "", fmt.Sprint([]int{len(want)}))
	d.Reload(fmt.Sprintf(config, notices.URL, "1MiB"))
	d.Admin(http.MethodDelete, "/api/inbox/1", "").Want(404)
	d.MustCtl("inbox", "delete", "--all")
	d.MustCtl("inbox", "delete", "--all", "--delivered")
	d.WaitCount("notices", len(want))
	d.MustCtl("start", "notices")
	if got := notices.WaitLines(len(want)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOtherSendersRecordsDoNotExistForAToken(t *testing.T) {
	t.Parallel()
	const token = "Authorization: Bearer token-of-team-a-0123456789"
	d := testkit.Start(t, `
auth: {tokens: [{name: a, token: token-of-team-a-0123456789, can: [inbox], ids: ["a-*"]}]}
inbox: {retain: 1h, senders: {a-shop: {}, b-shop: {}}}
`)
	for _, sender := range []string{"b-shop", "a-shop", "b-shop", "a-shop"} {
		d.Post("/hooks/"+sender, sender).Want(200)
	}
	var theirs []ctl.Record
	d.Admin(http.MethodPost, "/api/inbox/claim", `{"lease":"1h"}`).Want(200).JSON(&theirs)
	d.Admin(http.MethodDelete, "/api/inbox/3", "").Want(204)
	renewal := fmt.Sprintf(`{"claimed_until":%q}`, theirs[0].ClaimedUntil.Format("2006-01-02T15:04:05.999Z"))
	for _, c := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"GET", "?limit=1", "", 200, `"id":2`},
		{"GET", "?sender=b-shop", "", 200, "[]"},
		{"GET", "?delivered=true", "", 200, "[]"},
		{"GET", "/summary", "", 200, `"records":2`},
		{"GET", "/1", "", 404, "no record 1"},
		{"GET", "/3?delivered=true", "", 404, "no record 3"},
		{"DELETE", "/1", "", 404, "no record 1"},
		{"POST", "/1/renew", renewal, 404, "no record 1"},
		{"POST", "/delete", `{"ids":[1,2]}`, 404, "no record 1"},
		{"POST", "/replay", `{"ids":[2]}`, 403, ""},
		{"POST", "/claim", `{"limit":9}`, 200, `"id":4`},
		{"POST", "/delete", `{"all":true}`, 200, `"count":2`},
		{"POST", "/delete", `{"all":true,"delivered":true}`, 200, `"count":2`},
	} {
		r := testkit.Do(t, c.method, d.URL+"/api/inbox"+c.path, c.body, token).Want(c.status, c.want)
		if strings.Contains(r.Body, "b-shop") {
			t.Errorf("%+v gave %s", c, r.Body)
		}
	}
	wantInbox(t, d, "", "[1]")
	wantInbox(t, d, "delivered=true", "[3]")
	d.Admin(http.MethodPost, "/api/inbox/1/renew", renewal).Want(200)
}
