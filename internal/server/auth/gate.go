package auth

import (
	"crypto/sha256"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

// Gate tells who makes a request on a network listener. A reload makes a new one.
type Gate struct {
	// AdminToken is the configured admin token, or the one that hubd made.
	AdminToken string
	// TrustLocal lets a program on this machine publish without a token. It is
	// off wherever a proxy, which can look just like one, may be in front.
	TrustLocal bool

	// callers is keyed by each token's hash, so that the time of a lookup says nothing about a token.
	callers map[[sha256.Size]byte]*Caller
}

// NewGate returns the gate for a configuration. adminToken is the configured one, or else one that hubd keeps.
func NewGate(config *schema.Config, adminToken string) *Gate {
	g := &Gate{
		AdminToken: adminToken,
		TrustLocal: trustsLocal(config),
		callers:    map[[sha256.Size]byte]*Caller{},
	}
	g.add(adminToken, administrator)
	g.add(config.Auth.PublishToken, publisher)
	for _, token := range config.Auth.Tokens {
		var rights []Right
		for _, name := range token.Can {
			rights = append(rights, Right(name))
		}
		g.add(token.Token, NewCaller(token.Name, rights, token.IDs))
	}
	return g
}

func (g *Gate) add(token string, caller *Caller) {
	hash := sha256.Sum256([]byte(token))
	if token != "" && g.callers[hash] == nil {
		g.callers[hash] = caller
	}
}

func trustsLocal(config *schema.Config) bool {
	hasToken := config.Auth.AdminToken != "" || config.Auth.PublishToken != "" || len(config.Auth.Tokens) > 0
	strangersReachListen := (config.Inbox != nil || config.WebSub != nil) && config.PublicListen == ""
	return !hasToken && !strangersReachListen && Loopback(config.Listen)
}

// holderOf returns whose token it is, or nil.
func (g *Gate) holderOf(token string) *Caller {
	if token == "" {
		return nil
	}
	return g.callers[sha256.Sum256([]byte(token))]
}

// IsAdminToken reports whether a token is the admin token.
func (g *Gate) IsAdminToken(token string) bool { return g.holderOf(token) == administrator }

// IsAdmin reports whether a request came with the admin token or by the control socket.
func (g *Gate) IsAdmin(r *http.Request) bool {
	_, socket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	token, _ := presentedToken(r)
	return socket || g.IsAdminToken(token)
}

// Identify returns the caller of a route that is open to anyone.
func (g *Gate) Identify(r *http.Request) *Caller {
	caller := g.identifyByToken(r)
	if caller == Anonymous && g.TrustLocal && isLocal(r) {
		return localProgram
	}
	return caller
}

func (g *Gate) identifyByToken(r *http.Request) *Caller {
	token, basic := presentedToken(r)
	caller := g.holderOf(token)
	if caller == nil || basic && CrossSite(r) {
		return Anonymous
	}
	return caller
}

// Admit returns the caller, and an error unless the caller has the right that a route needs.
// Which ids the right holds for is left to the route, which asks Caller.Allow.
func (g *Gate) Admit(r *http.Request, right Right) (*Caller, error) {
	if caller := g.Identify(r); caller.Has(right) {
		return caller, nil
	}
	return g.AdmitByToken(r, right)
}

// AdmitByToken is Admit for a route at which a local caller needs a token too.
func (g *Gate) AdmitByToken(r *http.Request, right Right) (*Caller, error) {
	caller := g.identifyByToken(r)
	if caller.Has(right) {
		return caller, nil
	}
	// Only a named token is told which right it lacks. To other routes, publish_token is no token at all.
	if caller != Anonymous && caller != publisher {
		return caller, caller.forbid(right, "")
	}
	token, basic := presentedToken(r)
	// A browser adds a Basic password that it has seen to any page's requests.
	if basic && CrossSite(r) {
		return caller, fault.New(fault.Forbidden,
			"a request from another site must carry its token as Authorization: Bearer")
	}
	if !g.Honours(SessionPass, token) {
		return caller, g.unauthorized(r, right, token != "")
	}
	if CrossSite(r) || !sessionMay(r) {
		return session, fault.New(fault.Forbidden, "a dashboard session cannot do this; use hubctl or the admin token")
	}
	return session, nil
}

func (g *Gate) unauthorized(r *http.Request, right Right, presented bool) error {
	problem := "this route needs a token"
	if presented {
		problem = "the token is not one that this route takes"
	} else if g.TrustLocal && localProgram.Has(right) && !r.ProtoAtLeast(1, 1) {
		problem = "an HTTP/1.0 request may come from a proxy, so it needs a token"
	}
	which := "the admin token"
	if publisher.Has(right) {
		which = "auth.publish_token or the admin token"
	}
	if right != Admin {
		which += ", or one of auth.tokens with the right `" + string(right) + "`,"
	}
	return fault.New(fault.Unauthorized, "%s: send %s as `Authorization: Bearer TOKEN` or as a Basic password; "+
		"`hubctl token` on the daemon's machine prints the admin token", problem, which)
}

// Challenge returns the WWW-Authenticate header for a route's 401. Some shippers and scripts send their password
// only after a Basic challenge. Other routes avoid one, since a browser would answer it with a dialog.
func Challenge(right Right) string {
	if right == Admin || right == Inbox {
		return "Bearer"
	}
	return `Basic realm="bulkhub"`
}

// HoldsToken reports whether the value of an Authorization header is a credential for this daemon.
func (g *Gate) HoldsToken(authorization string) bool {
	token, _ := presentedToken(&http.Request{Header: http.Header{"Authorization": {authorization}}})
	return g.holderOf(token) != nil || g.Honours(SessionPass, token)
}

func presentedToken(r *http.Request) (token string, basic bool) {
	header := r.Header["Authorization"]
	if len(header) == 0 {
		return "", false
	}
	scheme, token, _ := strings.Cut(header[0], " ")
	if strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token), false
	}
	_, password, basic := r.BasicAuth()
	return password, basic
}

// isLocal reports whether a request on a loopback listener comes from a program
// on this machine, and not through a proxy or from a web page.
func isLocal(r *http.Request) bool {
	// Unless told otherwise, nginx passes a request on as HTTP/1.0 and adds no header that gives it away.
	if !r.ProtoAtLeast(1, 1) {
		return false
	}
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
