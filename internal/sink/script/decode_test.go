package script

import (
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"
)

// FuzzEcho holds decode against encoding/json: data that a script only passes
// on means the same afterwards.
func FuzzEcho(f *testing.F) {
	for _, seed := range []string{
		` {"a" : [1, -2.5e3, true, false, null], "b\"":{}} `, `"\ud83d\ude00\ud800\b\f\n\r\t\/\\"`,
		`123456789012345678901`, `[[],[{}],""]`,
	} {
		f.Add([]byte(seed))
	}
	program, err := parse(`(s, p, data) => publish("t", p, data)`)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		out := evaluate(program, defaultLimits, func() {}, nil, Input{Data: data})
		var got, want any
		if json.Unmarshal(data, &want) != nil || !utf8.Valid(data) {
			return
		}
		if len(out.Published) != 1 || json.Unmarshal(out.Published[0].Data, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s became %q", data, out)
		}
	})
}
