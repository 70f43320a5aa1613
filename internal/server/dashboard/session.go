package dashboard

import (
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server/auth"
)

const (
	linkLasts    = 10 * time.Minute
	sessionLasts = 12 * time.Hour
	maxSignIn    = 16 << 10
)

var errCrossSite = fault.New(fault.Forbidden, "only the dashboard's own pages can sign in and out")

// link puts the pass in the fragment, which no server or proxy is sent.
func (d Daemon) link(w http.ResponseWriter, _ *http.Request) error {
	until := time.Now().Add(linkLasts).Truncate(time.Second).UTC()
	pass := d.Gate().Issue(auth.LinkPass, until)
	return reply(w, ctl.SignInLink{URL: d.URL() + "/ui/#signin=" + pass, Expires: until})
}

// signIn trades the admin token or a link's pass for a session.
func (d Daemon) signIn(w http.ResponseWriter, r *http.Request) error {
	if auth.CrossSite(r) {
		return errCrossSite
	}
	var proof struct{ Token, Link string }
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxSignIn)).Decode(&proof) != nil {
		return fault.New(fault.Invalid, `the body must be {"token":"…"} or {"link":"…"}`)
	}
	gate := d.Gate()
	switch {
	case gate.IsAdminToken(proof.Token), gate.Honours(auth.LinkPass, proof.Link):
	case proof.Link != "":
		return fault.New(fault.Unauthorized,
			"this link has expired, or is for another daemon; `hubctl ui` prints a new one")
	default:
		return fault.New(fault.Unauthorized, "that is not the admin token; `hubctl token` prints it")
	}
	until := time.Now().Add(sessionLasts)
	http.SetCookie(w, pageCookie(r, gate.Issue(auth.PagePass, until), int(sessionLasts.Seconds())))
	return reply(w, struct {
		Session string `json:"session"`
	}{gate.Issue(auth.SessionPass, until)})
}

func signOut(w http.ResponseWriter, r *http.Request) error {
	if auth.CrossSite(r) {
		return errCrossSite
	}
	http.SetCookie(w, pageCookie(r, "", -1))
	return reply(w, struct{}{})
}

func (d Daemon) signedIn(r *http.Request) bool {
	gate := d.Gate()
	cookie, err := r.Cookie(cookieName(r))
	return err == nil && gate.Honours(auth.PagePass, cookie.Value) || gate.IsAdmin(r)
}

// pageCookie has no Path, so it goes to the folder that the browser sees the dashboard in.
func pageCookie(r *http.Request, pass string, seconds int) *http.Cookie {
	return &http.Cookie{
		Name: cookieName(r), Value: pass, MaxAge: seconds,
		HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
	}
}

// cookieName keeps the daemons on one host apart.
func cookieName(r *http.Request) string { return "bulkhub" + (&url.URL{Host: r.Host}).Port() }
