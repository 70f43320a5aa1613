package field_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/queue"
)

var lookups = []struct{ path, document, want string }{
	{"a", `{"a":1}`, `1`},
	{"a", ` { "b" : [ "]" , {"a":2} ] , "a" : "x" } `, `"x"`},
	{"a", `{"ab":1,"b":{"a":2}}`, ``},
	{"a", `{"a":null}`, `null`},
	{"a", `{"a":1,"a":2}`, `1`},
	{"a", `{"x":"\\","y":"\"a\":0","a":{"b":"}"}}`, `{"b":"}"}`},
	{"a", `{"x":"` + strings.Repeat(`0123456\"\\`, 9) + `","a":true}`, `true`},
	{"a", `"a"`, ``},
	{"user.id", `{"user":{"id":7}}`, `7`},
	{"user.id", `{"user.id":7}`, `7`},
	{"user.id", `{"user.id":1,"user":{"id":2}}`, `2`},
	{"user.id", `{"user":{"name":"x"},"user.id":1}`, `1`},
	{"user.id", `{"user":"x","user":{"id":2}}`, `2`},
	{"user.id", `{"us\u0065r\u002eid":7}`, `7`},
	{"user.id", `{"user.i":1,"user.":{"id":1},"user.idx":1}`, ``},
	{"attributes.user.id", `{"attributes":{"user_id":1,"user@id":7}}`, `7`},
	{"user@id", `{"user.id":1,"user@id":7}`, `7`},
	{"a.b.c", `{"a":{"b.c":1}}`, `1`},
	{"a.b.c", `{"a.b":{"c":1}}`, `1`},
	{"a.b.c", `{"a":{"b.c":1},"a":{"b":{"c":2}}}`, `2`},
	{"$.users[1].id", `{"users":[{"id":1},{"id":2}]}`, `2`},
	{"users.2.id", `{"users":[{"id":1},{"id":2}]}`, ``},
	{"users.id", `{"users":[{"id":1}]}`, ``},
	{".codes.0", `{"codes":{"0":"zero"}}`, `"zero"`},
	{"[0]", `[5]`, `5`},
	{"$['user.id']", `{"user":{"id":1},"user.id":2}`, `2`},
	{`user\.id`, `{"user":{"id":1}}`, ``},
	{`$["a*"]`, `{"ab":1,"a*":2}`, `2`},
	{"First Name", `{"First Name":1}`, `1`},
	{"labels.kubernetes.io/name", `{"labels":{"kubernetes.io/name":1}}`, `1`},
	{"$[' a, b']", `{" a, b":1}`, `1`},
	{"$['/api']", `{"/api":1}`, `1`},
	{"@timestamp", `{"@timestamp":"now"}`, `"now"`},
	{"größe", `{"gr\u00f6\u00dfe":1.50}`, `1.50`},
}

func TestGet(t *testing.T) {
	for _, c := range lookups {
		path := field.MustParse(c.path)
		document := []byte(c.document)
		if got := path.Get(document); string(got) != c.want {
			t.Errorf("%s in %s is %s, want %s", c.path, c.document, got, c.want)
		}
		if allocations := testing.AllocsPerRun(1, func() { path.Get(document) }); allocations > 0 {
			t.Errorf("%s in %s allocates", c.path, c.document)
		}
	}
}

func TestParseRefusesWhatWouldFindNothing(t *testing.T) {
	for _, text := range []string{
		"", ".", "a..b", "a.", "*.password", "users[*].id", "users[].id", "a[b]",
		"password, token", "password,token", " token", "token\u00a0", "/user/password", "{{token}}", "“token”", `"token"`,
	} {
		if _, err := field.Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestOfTakesAnyName(t *testing.T) {
	if got := field.Of(" “a”, b ", "/c.*").Get([]byte(`{" “a”, b ":{"/c.*":1}}`)); string(got) != "1" {
		t.Errorf("found %s", got)
	}
}

func TestText(t *testing.T) {
	texts := map[string]string{``: ``, `null`: ``, `"a"`: `a`, `"a\n\ud800b"`: "a\n\uFFFDb", `1.0`: `1.0`, `[1]`: `[1]`}
	for value, want := range texts {
		if got := field.Value(value).Text(); string(got) != want {
			t.Errorf("the text of %s is %q, want %q", value, got, want)
		}
	}
}

func TestDocument(t *testing.T) {
	items := map[string]queue.Item{
		`{"a":1}`: {Kind: queue.Action, Data: []byte("{\"index\":{}}\n{\"a\":1}")},
		``:        {Kind: queue.Action, Data: []byte(`{"delete":{"_id":"1"}}`)},
		`{"b":1}`: {Kind: queue.JSON, Data: []byte(`{"b":1}`)},
	}
	for want, item := range items {
		if got := field.Document(&item); string(got) != want {
			t.Errorf("the document of %s is %s", item.Data, got)
		}
	}
}

func TestKey(t *testing.T) {
	for _, c := range []struct{ key, document, want string }{
		{"$.user.id", `{"user":{"id":"a\u0062"}}`, "ab"},
		{"user.id", `{"user":{"id":1.50}}`, "1.5"},
		{"user.id", `{"user.id":1.50}`, "1.5"},
		{"user.id", `{"user.id":null}`, ""},
		{"users.#", `{"users":[1,2]}`, "2"},
	} {
		got, ok := field.ParseKey(c.key).Get([]byte(c.document))
		if !ok || string(got) != c.want {
			t.Errorf("the key %s of %s is %q, %v; want %q", c.key, c.document, got, ok, c.want)
		}
	}
	for _, key := range []string{"", "b", "a.b"} {
		if got, ok := field.ParseKey(key).Get([]byte(`{"":1,"a":2}`)); ok {
			t.Errorf("the key %q found %q", key, got)
		}
	}
}

// FuzzGet checks that no bytes make a lookup panic, and that it finds every nested field that gjson finds.
func FuzzGet(f *testing.F) {
	for _, c := range lookups {
		f.Add(c.path, c.document)
	}
	f.Fuzz(func(t *testing.T, text, document string) {
		path, err := field.Parse(text)
		if err != nil {
			return
		}
		got := path.Get([]byte(document))
		got.Text()
		if !json.Valid([]byte(document)) || strings.Trim(text, "abcdefghijklmnopqrstuvwxyz012.") != "" {
			return
		}
		if got != nil && !json.Valid(got) {
			t.Fatalf("%s in %s is %s, which is not JSON", text, document, got)
		}
		want := gjson.Get(document, field.Dotted(text))
		if want.Exists() && want.Raw != string(got) {
			t.Fatalf("%s in %s is %s, want %s", text, document, got, want.Raw)
		}
	})
}
