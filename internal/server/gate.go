package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Gate decides who may call a route on a network listener.
type Gate struct {
	AdminToken, PublishToken string
	// TrustLocal lets a local caller publish and register without a token. It
	// is off wherever a proxy, which looks just like one, may be in front.
	TrustLocal bool
	// Refused, if set, is told of each publisher's request that fails, on any listener.
	Refused func(fault.Code)
}

// IsAdminToken compares in constant time.
func (g *Gate) IsAdminToken(token string) bool { return same(token, g.AdminToken) }

// IsAdmin reports whether a request came with the admin token or by the control socket.
func (g *Gate) IsAdmin(r *http.Request) bool {
	_, socket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	token, _ := presentedToken(r)
	return socket || g.IsAdminToken(token)
}

// admit returns nil if the request may call a route with that access.
func (g *Gate) admit(w http.ResponseWriter, r *http.Request, access Access) error {
	if access == Public || access == SignIn || access != Control && g.TrustLocal && local(r) {
		return nil
	}
	token, basic := presentedToken(r)
	// A browser adds a Basic password that it has seen to any page's requests.
	if basic && CrossSite(r) {
		return fault.New(fault.Forbidden, "a request from another site must carry its token as Authorization: Bearer")
	}
	if g.IsAdminToken(token) || access == Publish && same(token, g.PublishToken) {
		return nil
	}
	if g.Honours(SessionPass, token) {
		if CrossSite(r) || !sessionMay(r) {
			return fault.New(fault.Forbidden, "a dashboard session cannot do this; use hubctl or the admin token")
		}
		return nil
	}
	problem, which, challenge := "this route needs a token", "the admin token", "Bearer"
	if token != "" {
		problem = "the token is not one that this route takes"
	}
	if access == Publish {
		which, challenge = "auth.publish_token or the admin token", `Basic realm="bulkhub"`
	}
	w.Header().Set("WWW-Authenticate", challenge)
	return fault.New(fault.Unauthorized, "%s: send %s as `Authorization: Bearer TOKEN` or as a Basic password; `hubctl token` on the daemon's machine prints the admin token", problem, which)
}

func presentedToken(r *http.Request) (token string, basic bool) {
	if _, password, ok := r.BasicAuth(); ok {
		return password, true
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token), false
	}
	return "", false
}

func same(presented, token string) bool {
	a, b := sha256.Sum256([]byte(presented)), sha256.Sum256([]byte(token))
	return token != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// local reports whether a request on a loopback listener comes from a program
// on this machine, and not through a proxy or from a web page.
func local(r *http.Request) bool {
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	return Loopback(r.Host) && !CrossSite(r)
}

// CrossSite reports whether a browser makes a request for a page of another
// origin, be it only another port. It applies to GET too, since GET /publish stores an event.
func CrossSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	return origin != "" && host != r.Host
}

// Loopback reports whether a host, with or without a port, is spelt as this machine.
func Loopback(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	if strings.EqualFold(host, "localhost") {
		return true
	}
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback()
}
