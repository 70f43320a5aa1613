package split

import (
	"bytes"
	"testing"
)

func FuzzStartsWithActions(f *testing.F) {
	f.Add([]byte("{\"index\":{}}\n{\"a\":1}\n{\"delete\":{\"_id\":\"1\"}}\n"))
	f.Add([]byte("\uFEFF {\"\\u0063reate\":{\"_id\":null}}{}"))
	f.Add([]byte(`{"update`))
	f.Fuzz(func(t *testing.T, body []byte) {
		given := bytes.Clone(body)
		starts := StartsWithActions(body)
		if !bytes.Equal(body, given) {
			t.Fatalf("the body became %q", body)
		}
		scanner := NewScanner(Values, body)
		first, _ := scanner.Next(nil, 1)
		if starts && len(first) == 1 && !IsActionLine(first[0].Data) {
			t.Fatalf("%q passed for an action line", first[0].Data)
		}
	})
}
