package script

import (
	"fmt"
	"slices"
	"testing"
)

// BenchmarkRun gives the time for one event, the trip to the child included.
func BenchmarkRun(b *testing.B) {
	s, err := Compile(`function(sub_tags, pub_tags, data) {
		if (data.level !== "debug")
			publish("alert", pub_tags.concat(["x"]), {message: data.host + ": " + data.msg.toUpperCase(), n: data.n})
	}`)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(CloseIdle)
	event := Input{Tags: []string{"ci"}, Data: []byte(`{"level":"error","host":"web-1","msg":"disk is nearly full",` +
		`"n":12345,"labels":{"a":"b","c":[1,2,3]}}`)}
	for _, size := range []int{1, 500} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			events := slices.Repeat([]Input{event}, size)
			for done := 0; done < b.N; {
				outputs, err := s.Run(b.Context(), event.Tags, events[:min(size, b.N-done)])
				if err != nil || len(outputs[0].Published) != 1 {
					b.Fatal(outputs, err)
				}
				done += len(outputs)
			}
		})
	}
}
