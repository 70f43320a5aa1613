package auth

import (
	"testing"
	"time"
)

func TestAPassEnds(t *testing.T) {
	gate, later := &Gate{AdminToken: "token"}, time.Now().Add(time.Hour)
	pass := gate.Issue(SessionPass, later)
	if !gate.Honours(SessionPass, pass) {
		t.Fatal("a good pass was refused")
	}
	for why, honoured := range map[string]bool{
		"expired":           gate.Honours(SessionPass, gate.Issue(SessionPass, time.Now().Add(-time.Second))),
		"of another kind":   gate.Honours(LinkPass, pass),
		"relabelled":        gate.Honours(LinkPass, string(LinkPass)+pass[len(SessionPass):]),
		"of an older token": (&Gate{AdminToken: "new"}).Honours(SessionPass, pass),
		"of no token":       new(Gate).Honours(SessionPass, new(Gate).Issue(SessionPass, later)),
	} {
		if honoured {
			t.Errorf("a pass that is %s was honoured", why)
		}
	}
}

func FuzzPass(f *testing.F) {
	gate := &Gate{AdminToken: "token"}
	genuine := gate.Issue(SessionPass, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))
	for i := range genuine {
		f.Add(genuine[:i] + string(genuine[i]^1) + genuine[i+1:])
	}
	f.Fuzz(func(t *testing.T, pass string) {
		if gate.Honours(SessionPass, pass) != (pass == genuine) {
			t.Errorf("misjudged %q", pass)
		}
	})
}
