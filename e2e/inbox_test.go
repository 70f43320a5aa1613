package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func inboxPage(d *testkit.Daemon, query string) (records []ctl.Record) {
	d.Admin(http.MethodGet, "/api/inbox?"+query, "").Want(200).JSON(&records)
	return records
}

func inboxIDs(d *testkit.Daemon, query string) string {
	var ids []uint64
	for _, r := range inboxPage(d, query) {
		ids = append(ids, r.ID)
	}
	return fmt.Sprint(ids)
}

func wantInbox(t *testing.T, d *testkit.Daemon, query, want string) {
	t.Helper()
	if got := inboxIDs(d, query); got != want {
		t.Fatalf("the inbox with ?%s has %s, want %s", query, got, want)
	}
}

func inboxMAC(secret, text string) string {
	sum := hmac.New(sha256.New, []byte(secret))
	sum.Write([]byte(text))
	return hex.EncodeToString(sum.Sum(nil))
}

func TestInboxKeepsRequestsUntilTheyAreDeleted(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	d.Admin(http.MethodGet, "/api/inbox", "").Want(200, "[]")
	const body = "{ \"a\" :\r\n 1.0 }"
	if r := d.Post("/hooks/shop/orders%2Fnew?token=s3cret", body, "Referer: https://shop.example/", "Authorization: Bearer s3cret", "X-Twice: 1", "X-Twice: 2").Want(200); r.Body != "" {
		t.Errorf("the answer is %q, want none", r.Body)
	}
	testkit.Do(t, http.MethodPut, d.URL+"/hooks/bank", "\xff\x00").Want(200)
	d.Get("/hooks/shop").Want(200)
	d.Post("/hooks/-rf", "").Want(404)
	d.Post("/hooks/a%2Fb", "").Want(404)
	d.Get("/api/inbox").Want(401)
	d.Crash()

	records := inboxPage(d, "")
	if len(records) != 3 {
		t.Fatalf("got %+v, want 3 records", records)
	}
	r := records[0]
	got := []string{r.Sender, r.Method, r.Path, r.Query, r.Referrer, r.Body(), r.Headers.Get("Authorization"), strings.Join(r.Headers["X-Twice"], "+")}
	want := []string{"shop", "POST", "/hooks/shop/orders%2Fnew", "token=s3cret", "https://shop.example/", body, "Bearer s3cret", "1+2"}
	if !slices.Equal(got, want) || r.Timestamp.IsZero() {
		t.Errorf("got %q at %v, want %q", got, r.Timestamp, want)
	}
	d.Admin(http.MethodGet, "/api/inbox/2", "").Want(200, `"method":"PUT"`, `"body_base64":"/wA="`)
	d.Admin(http.MethodGet, "/api/inbox/3", "").Want(200, `"body":""`)
	d.Admin(http.MethodGet, "/api/inbox?preview=3", "").Want(200, `"size":15,"body":"{ \""`)
	d.Admin(http.MethodGet, "/api/inbox/summary?sender=shop", "").Want(200, `"records":2`)
	for _, shown := range []string{d.Admin(http.MethodGet, "/api/inbox?masked=true", "").Want(200).Body, d.MustCtl("inbox", "show", "1")} {
		if strings.Contains(shown, "s3cret") || !strings.Contains(shown, "token=***") {
			t.Errorf("credentials are not masked in %s", shown)
		}
	}
	if got := d.Ctl("inbox", "show", "2", "--body").Stdout; got != "\xff\x00" {
		t.Errorf("show --body printed %q", got)
	}
	if got := d.MustCtl("inbox", "list", "--newest", "-n", "2"); strings.Count(got, "\n") != 2 || !strings.Contains(got, `\xff\u0000`) {
		t.Errorf("list printed %q", got)
	}
	wantInbox(t, d, "sender=shop", "[1 3]")
	wantInbox(t, d, "sender=&after=1&limit=1", "[2]")
	wantInbox(t, d, "order=newest&before=3", "[2 1]")
	for _, query := range []string{"after=x", "limit=0", "limit=-1", "order=up", "a;b"} {
		d.Admin(http.MethodGet, "/api/inbox?"+query, "").Want(400)
	}

	d.Admin(http.MethodDelete, "/api/inbox/2", "").Want(204)
	d.Crash()
	d.Admin(http.MethodDelete, "/api/inbox/2", "").Want(404)
	d.Admin(http.MethodGet, "/api/inbox/2", "").Want(404)
	for _, args := range [][]string{{"1", "2"}, {}, {"--all", "--sender", ""}, {"--sender", "shop"}} {
		if r := d.Ctl(append([]string{"inbox", "delete"}, args...)...); r.Code != 1 {
			t.Errorf("delete %q gave %+v, want a refusal", args, r)
		}
	}
	wantInbox(t, d, "", "[1 3]")
	if got := d.MustCtl("inbox", "delete", "--all", "--sender", "shop"); got != "Deleted 2 records" {
		t.Errorf("delete printed %q", got)
	}
	d.Restart()
	d.Post("/hooks/shop", "next").Want(200)
	wantInbox(t, d, "", "[4]")

	d.Reload("queues: []\n")
	d.Post("/hooks/shop", "off").Want(404)
	d.Admin(http.MethodGet, "/api/inbox", "").Want(404, "the inbox is off")
	d.Reload("inbox: {}\n")
	wantInbox(t, d, "", "[4]")
}
