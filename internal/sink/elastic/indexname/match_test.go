package indexname

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/glob"
)

// A pattern that matches one of a template's names must never be called impossible.
func TestMayMatchAgreesWithTheNamesThatAreMade(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	compose := func(pieces ...string) string {
		var text strings.Builder
		for range random.IntN(5) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		return text.String()
	}
	var hour Hour
	hour.Set(0)
	for range 3000 {
		text, pattern := "a"+compose("a", "-", "%m", "%Y", "{{f|}}"), compose("a", "-", "*", "*", "01", "1970")
		template, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		name, err := template.Append(nil, []byte(`{"f":"`+compose("a", "-", "0")+`"}`), &hour, true)
		if err != nil {
			t.Fatal(err)
		}
		matches, mayMatch := glob.New(pattern).Matches(string(name)), template.MayMatch(pattern)
		isFixed := !template.HasDate() && !template.HasFields()
		if matches && !mayMatch || isFixed && matches != mayMatch {
			t.Fatalf("%s gives %s; against %s, MayMatch says %v", text, name, pattern, mayMatch)
		}
	}
}
