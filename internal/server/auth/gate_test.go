package auth

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

func TestRightsHoldOnlyForATokensIDs(t *testing.T) {
	caller := NewCaller("a", []Right{Register}, []string{"team-a-*", "shared", "*.audit"})
	for pattern, allowed := range map[string]bool{
		"team-a-x": true, "team-a-*": true, "team-a-x*": true, "shared": true, "x.audit": true,
		"team-b-x": false, "team-a*": false, "*": false, "shared*": false, "x.audit*": false, "Shared": false, "": false,
	} {
		err := caller.AllowPattern(Register, pattern)
		if allowed && err != nil || !allowed && !fault.Is(err, fault.Forbidden) {
			t.Errorf("%q: %v", pattern, err)
		}
		if caller.AllowPattern(Publish, pattern) == nil || Anonymous.AllowPattern(Register, pattern) == nil {
			t.Errorf("%q is allowed without the right", pattern)
		}
		if err := Daemon.AllowPattern(Register, pattern); err != nil {
			t.Errorf("%q: %v", pattern, err)
		}
	}
	if err := caller.Allow(Register, "other"); strings.Contains(err.Error(), "shared") {
		t.Errorf("a refusal lists the ids, which may be secret: %v", err)
	}
}

func TestWhoIsCalling(t *testing.T) {
	withTokens := schema.Default()
	withTokens.Auth.Tokens = []schema.Token{{Name: "a", Token: "secret", Can: []string{"publish"}}}
	strict, trusting := NewGate(withTokens, "admin"), NewGate(schema.Default(), "admin")
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	for what, c := range map[string]struct {
		gate   *Gate
		change func(*http.Request)
		want   string
	}{
		"no token":             {trusting, header("Accept", "*/*"), "(local)"},
		"HTTP/1.0":             {trusting, func(r *http.Request) { r.ProtoMinor = 0 }, "(anonymous)"},
		"where tokens are set": {strict, header("Accept", "*/*"), "(anonymous)"},
		"a named token":        {strict, header("Authorization", "bearer  secret"), "a"},
		"a password":           {strict, func(r *http.Request) { r.SetBasicAuth("any", "secret") }, "a"},
		"a user name":          {strict, func(r *http.Request) { r.SetBasicAuth("secret", "") }, "(anonymous)"},
		"an empty token":       {strict, header("Authorization", "Bearer "), "(anonymous)"},
		"part of a token":      {strict, header("Authorization", "Bearer secre"), "(anonymous)"},
		"a password on another site's behalf": {strict, func(r *http.Request) {
			r.SetBasicAuth("any", "secret")
			r.Header.Set("Sec-Fetch-Site", "cross-site")
		}, "(anonymous)"},
	} {
		r := httptest.NewRequest(http.MethodPost, "http://127.0.0.1:7000/queues/q", nil)
		c.change(r)
		if got := c.gate.Identify(r).Name; got != c.want {
			t.Errorf("%s: got %s, want %s", what, got, c.want)
		}
	}
}
