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

func TestAnIndexThatIndicesAlwaysRefuseIsAMistake(t *testing.T) {
	const outside = "f:4: queues[0].index: can never match `indices`"
	wantMistakes(t, []mistake{
		{bulkQueue("index: logs", "indices: [team-*, log]"), outside},
		{bulkQueue("index: logs-%Y.%m", "indices: [logs, logs-*-x, logs-2027]"), outside},
		{bulkQueue("index: logs-{{team}}", "indices: [team-*]"), outside},
		{bulkQueue("index: logs-{{team}}-new", "indices: ['*-old']"), outside},
		{bulkQueue("index: <logs-{now/d}>", "indices: [logs-2027*]"), outside},
		{queueAt("http://es/logs", "format: elasticsearch", "indices: [team-*]"), "f:3: queues[0].url: names an index"},
	})
}

func TestAnIndexThatIndicesMayAllowIsFine(t *testing.T) {
	for _, text := range []string{
		bulkQueue("indices: [a]"),
		bulkQueue("index: logs", "indices: [team-*, logs]"),
		bulkQueue("index: logs-%Y.%m", "indices: [logs-2027.*]"),
		bulkQueue("index: logs-{{team}}", "indices: [logs-a]"),
		bulkQueue("index: logs-{{team}}", "indices: ['*-a']"),
		bulkQueue("index: logs{{team|}}", "indices: [logs]"),
		bulkQueue("index: <logs-{now/d}>", "indices: [logs-*]"),
		queueAt("http://es/%3Clogs-%7Bnow%2Fd%7D%3E", "format: elasticsearch", "indices: [logs-*]"),
		queueAt("http://es/logs", "format: elasticsearch", "index: team-a", "indices: [team-*]"),
		queueAt("http://proxy/to/es", "format: elasticsearch", "indices: [team-*]"),
		queueAt("http://proxy/es/_bulk", "indices: [team-*]"), // Its publishers name their indices.
	} {
		parse(t, text)
	}
	for _, keys := range [][]string{
		{"index: ${UNSET_INDEX}", "indices: [a]"},
		{"index: a", "indices: ['${UNSET_PATTERN}']"},
	} {
		if _, err := Parse([]byte(bulkQueue(keys...)), "f", Options{NoSecrets: true}); err != nil {
			t.Errorf("%v: %v", keys, err)
		}
	}
}
