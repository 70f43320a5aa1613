// Package dashboard serves the pages under /ui/ and signs browsers in. The
// pages are static: their scripts call the same /api routes as hubctl.
package dashboard

import (
	"embed"
	"net/http"
	"path"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/version"
	"github.com/bulkhub/bulkhub/internal/server"
)

//go:embed ui
var files embed.FS

// policy lets a page run only its own files. Trusted Types make the browser
// refuse to turn any string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// assetTypes does not leave it to the machine's mime.types whether a module runs.
var assetTypes = map[string]string{
	".js":  "text/javascript; charset=utf-8",
	".css": "text/css; charset=utf-8",
	".svg": "image/svg+xml",
}

// Daemon is what the dashboard needs to know.
type Daemon struct {
	// Gate returns the gate in force.
	Gate func() *server.Gate
	// URL returns where the daemon listens.
	URL func() string
	// Node is this node's name in a cluster.
	Node string
}

// Routes returns the dashboard's routes.
func Routes(d Daemon) []server.Route {
	return []server.Route{
		{Pattern: "GET /ui", Access: server.SignIn, Handle: addSlash},
		{Pattern: "GET /ui/{$}", Access: server.SignIn, Handle: d.page},
		{Pattern: "GET /ui/{file}", Access: server.SignIn, Handle: asset},
		{Pattern: "POST /ui/session", Access: server.SignIn, Handle: d.signIn},
		{Pattern: "DELETE /ui/session", Access: server.SignIn, Handle: signOut},
		{Pattern: "POST /api/ui/link", Handle: d.link},
		{Pattern: "GET /api/ui/about", Handle: d.about},
	}
}

// addSlash redirects relatively, which holds under a proxy's prefix too.
func addSlash(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Location", "ui/")
	w.WriteHeader(http.StatusFound)
	return nil
}

func (d Daemon) page(w http.ResponseWriter, r *http.Request) error {
	name, status := "app.html", http.StatusOK
	if !d.signedIn(r) {
		name, status = "signin.html", http.StatusUnauthorized
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	return serve(w, status, name, "text/html; charset=utf-8")
}

func asset(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("file")
	return serve(w, http.StatusOK, name, assetTypes[path.Ext(name)])
}

func serve(w http.ResponseWriter, status int, name, contentType string) error {
	content, err := files.ReadFile("ui/" + name)
	if err != nil || contentType == "" {
		return fault.New(fault.NotFound, "there is no such page; the dashboard is at /ui/")
	}
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(content) // The browser has gone.
	return nil
}

func (d Daemon) about(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, struct {
		Version string `json:"version"`
		Node    string `json:"node,omitempty"`
	}{version.String(), d.Node})
}

func reply(w http.ResponseWriter, value any) error {
	w.Header().Set("Cache-Control", "no-store")
	server.WriteJSON(w, http.StatusOK, value)
	return nil
}
