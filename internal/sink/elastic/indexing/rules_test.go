package indexing

import (
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func rulesOf(t *testing.T, path, keys string) *Rules {
	t.Helper()
	text := "queues: [{id: q, format: elasticsearch, url: 'http://localhost" + path + "', " + keys + "}]"
	config, err := schema.Parse([]byte(text), "hub.yaml", schema.Options{})
	if err != nil {
		t.Fatal(err)
	}
	rules, err := Compile(&config.Queues[0])
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// item is an action if it starts with a verb. A space then stands for its line end.
func item(text string) *queue.Item {
	for _, verb := range []string{"index", "create", "update", "delete"} {
		if strings.HasPrefix(text, `{"`+verb+`":`) {
			return &queue.Item{Kind: queue.Action, Data: []byte(strings.Replace(text, " ", "\n", 1))}
		}
	}
	return &queue.Item{Kind: queue.JSON, Data: []byte(text)}
}

func TestIndicesJudgeTheFinalIndex(t *testing.T) {
	for _, c := range []struct {
		path, keys, item string
		allowed          bool
	}{
		{"", "", `{"index":{"_index":"a-1"}} {}`, true},
		{"", "", `{"index":{"_index":"b-1"}} {}`, false},
		{"/a-1", "", `{"delete":{"_ind\u0065x":"\u0062-1","_id":"1"}}`, false},
		{"/a-1", "", `{"index":{"_index":""}} {}`, false},
		{"", "", `{"index":{"_index":"<a-{now/d}>"}} {}`, true},
		{"", "", `{"index":{"_index":"<b{now/d{'-a'}}>"}} {}`, false},
		{"", "", `{"index":{"_index":"a-1","pipeline":"p"}} {}`, false},
		{"", "", `{"index":{"_index":"a-1","pipeline":"_none"}} {}`, false},
		{"/a-1?pipeline=own", "", `{}`, true},
		{"/proxy/b-1/_bulk", "", `{"index":{}} {}`, false},
		{"/proxy/b-1", "", `{}`, false},
		{"", "index: 'a{{f}}'", `{"f":"-1"}`, true},
		{"", "index: 'a{{f}}'", `{"f":"b"}`, false},
		{"", "index: 'a{{f}}'", `{"update":{"_id":"1"}} {"doc":{"f":"b"}}`, false},
	} {
		err := rulesOf(t, c.path, "indices: ['a-*', '*-a*'], "+c.keys).Allow(item(c.item))
		if c.allowed && err != nil || !c.allowed && !fault.Is(err, fault.Forbidden) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestID(t *testing.T) {
	rules := rulesOf(t, "/i", "id_field: user.id")
	for text, want := range map[string]string{
		`{"user":{"id":7}}`:                     "7",
		`{"user.id":"\u0061"}`:                  "a",
		`{"user":{"id":null}}`:                  "",
		`{"index":{}} {"user":{"id":"f"}}`:      "f",
		`{"index":{"_id":"o"}} {"user.id":"f"}`: "o",
		`{"delete":{"_i\u0064":7}}`:             "7",
	} {
		if got := rules.ID(item(text)); string(got) != want || (got == nil) != (want == "") {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAppendWithoutIndex(t *testing.T) {
	for text, want := range map[string]string{
		`{"index":{"_index":"a","_id":"1"}} {"_index":1}`: `{"index":{"_id":"1"}} {"_index":1}`,
		`{"delete":{"_id":"1","_ind\u0065x":"a"}}`:        `{"delete":{"_id":"1"}}`,
		`{"create":{}} {}`: `{"create":{}} {}`,
	} {
		if got := AppendWithoutIndex(nil, item(text).Data); string(got) != string(item(want).Data) {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
