package e2e

import (
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestALocalCallerNeedsNoTokenExceptForControl(t *testing.T) {
	d, _ := queueTo(t, "/", "max_items: 1")
	d.Post("/queues/q", "{}").Want(202)
	d.Get("/api/queues").Want(401, "hubctl token")
	for _, header := range []string{
		"Host: hub.example.org", "X-Forwarded-For: 127.0.0.1", "Forwarded: for=x",
		"Origin: http://example.org", "Origin: null", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site",
	} {
		d.Post("/queues/q", "{}", header).Want(401)
		d.Admin(http.MethodPost, "/queues/q", "{}", header).Want(202)
	}
	for _, file := range []string{filepath.Join(d.DataDir, "admin-token"), d.Socket} {
		if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", file, info, err)
		}
	}
	token := d.Token()
	d.Restart()
	if d.Token() != token {
		t.Error("the token changed with a restart")
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	queue := queueConfig(testkit.NewSink(t).URL, "max_items: 1")
	public := "public_listen: " + testkit.FreeAddr(t) + "\n"
	d := testkit.Start(t, "auth: {publish_token: publish-secret, admin_token: admin-secret}\n"+public+queue)
	basic := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:publish-secret"))
	d.Post("/queues/q", "{}").Want(401, "publish_token")
	d.Post("/queues/q", "{}", "Authorization: Bearer wrong").Want(401)
	d.Post("/queues/q", "{}", "Authorization: Bearer publish-secret").Want(202)
	d.Post("/queues/q", "{}", basic).Want(202)
	d.Post("/queues/q", "{}", basic, "Sec-Fetch-Site: cross-site").Want(403)
	d.Get("/api/queues", basic).Want(401)
	d.Get("/api/queues", "Authorization: Bearer admin-secret").Want(200)
	for _, path := range []string{"/queues/q", "/api/reload"} {
		testkit.Do(t, http.MethodPost, d.PublicURL+path, "{}", "Authorization: Bearer admin-secret").Want(404)
	}
	d.Reload("auth: {publish_token: rotated-secret}\n" + public + queue)
	d.Post("/queues/q", "{}", basic).Want(401)
	d.Post("/queues/q", "{}", "Authorization: Bearer rotated-secret").Want(202)
}

func TestAnInboxOnTheMainAddressEndsLocalTrust(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox: {}\n"+queueConfig(testkit.NewSink(t).URL, "max_items: 1"))
	d.Post("/queues/q", "{}").Want(401)
}
