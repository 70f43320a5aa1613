package schema

import (
	"strings"
	"testing"
)

func TestMistakesInElasticsearchKeys(t *testing.T) {
	for keys, want := range map[string]string{
		"index: logs-{{service":        "f:5: queues[0].index: column 6: this field is not closed",
		"index: '{{service}}'":         "f:5: queues[0].index: column 1: the name must start with fixed text",
		"index: _logs":                 "f:5: queues[0].index: column 1: ",
		"time_field: t\n    index: a":  "f:5: queues[0].time_field: needs a date in index",
		"id_field: a..b\n    index: a": "f:5: queues[0].id_field: ",
		"indices: ['a-*,b-*']":         "f:5: queues[0].indices: has a pattern that no index can match",
	} {
		text := "queues:\n  - id: q\n    url: http://localhost\n    format: elasticsearch\n    " + keys
		if _, err := Parse([]byte(text), "f", Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
