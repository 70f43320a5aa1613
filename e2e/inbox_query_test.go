package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestTheInboxRefusesAParameterThatItWouldNotUse(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:")
	d.Post("/hooks/shop", "{}")

	const renewal = `{"claimed_until":"2030-01-01T00:00:00Z"}`
	for _, call := range []struct{ method, path, body, cause string }{
		{"GET", "/api/inbox?sendr=other", "", "sendr"},
		{"GET", "/api/inbox?Match=x", "", "Match"},
		{"GET", "/api/inbox?id=2", "", `\"id\"`},
		{"GET", "/api/inbox?sender=&sender=other", "", "sender is given more than once"},
		{"GET", "/api/inbox?delivered=false&delivered=true", "", "delivered is given more than once"},
		{"GET", "/api/inbox/summary?sendr=other", "", "sendr"},
		{"GET", "/api/inbox/1?mask=true", "", `\"mask\"`},
		{"GET", "/api/inbox/1?sender=other", "", `\"sender\"`},
		{"POST", "/api/inbox/1/renew?lease=1h", renewal, `\"lease\"`},
		{"POST", "/api/inbox/replay?dry_run=true", `{"all":true}`, "dry_run"},
		{"DELETE", "/api/inbox/1?dry_run=true", "", "dry_run"},
		{"DELETE", "/api/inbox/1?deliverd=true", "", "deliverd"},
		{"DELETE", "/api/inbox/1?sender=other", "", `\"sender\"`},
	} {
		r := d.Admin(call.method, call.path, call.body)
		if r.Status != http.StatusBadRequest || !strings.Contains(r.Body, call.cause) {
			t.Errorf("%s %s got %d %.200s", call.method, call.path, r.Status, r.Body)
		}
	}

	// A client may send one query to both the list and the summary, and may leave values empty.
	const all = "?sender=shop&after=0&before=9&limit=5&order=newest&masked=true&preview=9" +
		"&where=true&match=%7B&since=1h&until=2999-01-01&delivered=false"
	for _, query := range []string{all, "?sender=&after=&limit=", "?"} {
		d.Admin(http.MethodGet, "/api/inbox"+query, "").Want(http.StatusOK, `"id":1,`)
		d.Admin(http.MethodGet, "/api/inbox/summary"+query, "").Want(http.StatusOK, `"records":1,`)
	}
	d.Admin(http.MethodGet, "/api/inbox/1?masked=true&preview=1&delivered=false", "").Want(http.StatusOK)
	d.Admin(http.MethodDelete, "/api/inbox/1?delivered=false", "").Want(http.StatusNoContent)
}
