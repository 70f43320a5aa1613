package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Pass is a kind of credential that stands in for the admin token in a browser.
// One reads KIND.EXPIRY.MAC. The MAC's key is the admin token, so nothing is
// stored, every node of a cluster honours it, and a new token ends it.
type Pass string

// The kinds. None can be used as another.
const (
	// LinkPass is in a sign-in link, and buys the other two.
	LinkPass Pass = "link"
	// PagePass is a cookie, and opens only the dashboard's page, which holds no
	// data: a browser sends cookies to every port of a host, and on any site's behalf.
	PagePass Pass = "page"
	// SessionPass is what the dashboard's scripts send as a Bearer token.
	SessionPass Pass = "session"
)

// Issue returns a pass that is good until a time.
func (g *Gate) Issue(kind Pass, until time.Time) string {
	claim := string(kind) + "." + strconv.FormatInt(until.Unix(), 10)
	mac := hmac.New(sha256.New, []byte(g.AdminToken))
	mac.Write([]byte("bulkhub dashboard " + claim))
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// Honours reports whether a pass is of that kind, genuine and still good.
func (g *Gate) Honours(kind Pass, pass string) bool {
	until, ok := expiry(kind, pass)
	if !ok || g.AdminToken == "" || !time.Now().Before(until) {
		return false
	}
	return hmac.Equal([]byte(pass), []byte(g.Issue(kind, until)))
}

func expiry(kind Pass, pass string) (until time.Time, ok bool) {
	rest, ok := strings.CutPrefix(pass, string(kind)+".")
	if !ok {
		return until, false
	}
	digits, _, ok := strings.Cut(rest, ".")
	seconds, err := strconv.ParseInt(digits, 10, 64)
	return time.Unix(seconds, 0), ok && err == nil
}

// FromDashboard reports whether an admitted request is the dashboard's. A
// route that returns stored secrets must then mask them.
func FromDashboard(r *http.Request) bool {
	token, _ := presentedToken(r)
	_, ok := expiry(SessionPass, token)
	return ok
}

// sessionMay keeps a session from whatever would outlast it: the admin token,
// new sign-in links, endpoints' secret ids and registrations.
func sessionMay(r *http.Request) bool {
	_, pattern, _ := strings.Cut(r.Pattern, "/")
	path, api := strings.CutPrefix(pattern, "api/")
	area, _, _ := strings.Cut(path, "/")
	switch {
	case !api || area == "token" || r.URL.Query().Has("reveal"):
		return false
	case r.Method == http.MethodGet:
		return true
	case area == "websub":
		return strings.HasSuffix(path, "/resend")
	}
	return area == "queues" || area == "subqueues" || area == "inbox"
}
