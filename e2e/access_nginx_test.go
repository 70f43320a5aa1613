package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// plainProxy has only proxy_pass. The other lines keep nginx in one process and in one folder.
const plainProxy = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen %s;
        location / { proxy_pass %s; }
    }
}`

// startNginx returns the URL of a proxy for upstream.
func startNginx(t *testing.T, nginx, upstream string) string {
	t.Helper()
	dir, addr := testkit.TempDir(t), testkit.FreeAddr(t)
	file := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(file, fmt.Appendf(nil, plainProxy, addr, upstream), 0o600); err != nil {
		t.Fatal(err)
	}
	testkit.Command{Path: nginx, Args: []string{"-p", dir, "-c", file, "-e", "stderr"}}.Start(t)
	testkit.Eventually(t, "nginx to listen", func() bool {
		r, err := testkit.Try(t, "GET", "http://"+addr+"/healthz", "")
		return err == nil && r.Status == 200
	})
	return "http://" + addr
}

func TestBehindAPlainProxyStrangersNeedATokenOrASecretID(t *testing.T) {
	t.Parallel()
	nginx := testkit.Need(t, "nginx")
	sink := testkit.NewSink(t)
	d := testkit.Start(t, "", testkit.WithArgs("--url", sink.URL))
	proxy := startNginx(t, nginx, d.URL)
	var secretID string
	d.Admin("POST", "/endpoint", `{"type":"private"}`).Want(200).JSON(&secretID)
	subscription := fmt.Sprintf(
		`{"type":"private","handler":{"name":"pass-through","config":{"callback":%q}}}`, sink.URL)

	for operation, allowed := range whoMayCall {
		method, path := requestFor(operation, "default")
		featureIsOff := strings.HasPrefix(path, "/topics") || strings.HasPrefix(path, "/api/websub")
		if allowed&stranger != 0 || featureIsOff {
			continue
		}
		// nginx passes on a Host of 127.0.0.1 whatever the client sent, and adds no header of its own.
		r := testkit.Do(t, method, proxy+path, subscription, "Host: hub.example.org")
		if r.Status != 401 {
			t.Errorf("%s: %d %s", operation, r.Status, r.Body)
		}
	}
	d.Admin("GET", "/subscriptions", "").Want(200, "[]")

	testkit.Do(t, "POST", proxy+"/subscription", subscription, bearer(d.Token())).Want(200)
	testkit.Do(t, "POST", proxy+"/publish/"+secretID, `{"by":"secret id"}`).Want(204)
	sink.WaitLines(1)
	testkit.Do(t, "POST", proxy+"/queues/default", `{"by":"token"}`, bearer(d.Token())).Want(202)
	wantSameLines(t, sink.WaitLines(2), []string{`{"by":"secret id"}`, `{"by":"token"}`})
	d.Post("/queues/default", "{}").Want(202) // A program on this machine still needs none.
}
