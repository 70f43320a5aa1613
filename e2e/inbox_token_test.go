package e2e

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// A script that sends its token with every request may call /hooks too, which needs none.
func TestInboxShowsAWorkerNoOtherCallersToken(t *testing.T) {
	t.Parallel()
	const worker = "token-of-the-worker-0123456789"
	d := testkit.Start(t, "auth: {tokens: [{name: worker, token: "+worker+", can: [inbox]}]}\ninbox:\n")
	basic := base64.StdEncoding.EncodeToString([]byte("any:" + d.Token()))
	for _, credential := range []string{"Bearer " + d.Token(), "Basic " + basic, "Bearer the-vendors-own"} {
		d.Post("/hooks/shop", "{}", "Authorization: "+credential).Want(http.StatusOK)
	}
	asWorker := func(method, path, body string) string {
		return testkit.Do(t, method, d.URL+path, body, "Authorization: Bearer "+worker).Want(http.StatusOK).Body
	}
	for _, shown := range []string{
		asWorker(http.MethodGet, "/api/inbox", ""),
		asWorker(http.MethodGet, "/api/inbox/1", "") + asWorker(http.MethodGet, "/api/inbox/3", ""),
		asWorker(http.MethodPost, "/api/inbox/claim", `{"limit":3}`),
	} {
		if strings.Contains(shown, d.Token()) || strings.Contains(shown, basic) {
			t.Errorf("a worker is shown the admin token: %s", shown)
		}
		if !strings.Contains(shown, "Bearer the-vendors-own") {
			t.Errorf("a worker is not shown the vendor's credential: %s", shown)
		}
	}
	d.Admin(http.MethodGet, "/api/inbox", "").Want(http.StatusOK, d.Token(), basic)
}
