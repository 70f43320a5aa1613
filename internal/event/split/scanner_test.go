package split

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// drain reads a Scanner to its end, two items at a time.
func drain(s *Scanner) (items []string, err error) {
	for {
		batch, err := s.Next(nil, 2)
		for _, it := range batch {
			items = append(items, string(it.Data))
		}
		if err != nil || len(batch) == 0 {
			return items, err
		}
	}
}

func itemsOf(mode Mode, body string) ([]string, error) {
	s := NewScanner(mode, []byte(body))
	return drain(&s)
}

func wantError(t *testing.T, err error, line int, cause string) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Line != line || !strings.Contains(e.Cause, cause) || !fault.Is(err, fault.Invalid) {
		t.Errorf("got error %v, want an invalid one at line %d with %q", err, line, cause)
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

var goodBodies = []struct {
	mode Mode
	body string
	want []string
}{
	{Values, "", nil},
	{Values, bom + " \r\n\n", nil},
	{Values, ` {"b": 1.0E+2,	"a":"\u00e9\/é"} `, []string{`{"b": 1.0E+2,	"a":"\u00e9\/é"}`}},
	{Values, bom + "{}\r\n\r\n" + bom + "[1, 2]" + bom + "{}{}", []string{"{}", "[1, 2]", "{}", "{}"}},
	{Values, "1 -0\ntrue\r\"a\" null", []string{"1", "-0", "true", `"a"`, "null"}},
	{Values, "{\n \"a b\": [ 1,\r\n\t\"\\\" \" ]\n}\n2", []string{`{"a b":[1,"\" "]}`, "2"}},
	{Values, "{\"a\": \r1}", []string{`{"a":1}`}},
	{Values, nested(maxDepth), []string{nested(maxDepth)}},
	{Elements, "[\n {\"a\": 1},\n [2,\n3] , 4]\n[] {} [\"x\"] 5", []string{`{"a": 1}`, "[2,3]", "4", "{}", `"x"`, "5"}},
	{
		Actions, "{\"index\":{}}\n{\"a\": 1}\n{\"delete\":{\"_id\":1}}",
		[]string{"{\"index\":{}}\n{\"a\": 1}", `{"delete":{"_id":1}}`},
	},
	{Actions, bom + "{ \"create\" : {} } \r\n\r\n {\"a\": 1}\r\n", []string{"{ \"create\" : {} }\n{\"a\": 1}"}},
	{Actions, "{\n\"index\": {}}\r{\n\"a\": 1}", []string{"{\"index\":{}}\n{\"a\":1}"}},
	{Actions, "{\"index\":{}}\n{\"delete\":{}}\n", []string{"{\"index\":{}}\n{\"delete\":{}}"}},
	{
		Actions, "{\"index\":{\"_index\":\"a\"},\"attempts\":0}\n{}\n{\"delete\":{\"_id\":1},\n\"a\":[{}]}\n",
		[]string{"{\"index\":{\"_index\":\"a\"}}\n{}", `{"delete":{"_id":1}}`},
	},
	{
		Actions, "{\"index\":{}}\n{\n}\n{\"index\":{}}\n{}\n{\"index\":{}}\r\n{}",
		[]string{"{\"index\":{}}\n{}", "{\"index\":{}}\n{}", "{\"index\":{}}\n{}"},
	},
	{Whole, "", nil},
	{Whole, bom + "\xff\n\n", []string{bom + "\xff\n\n"}},
	{Lines, bom + "a\r\n\r\n \n\"b\xff\nc\rd", []string{"a\r\n", "\"b\xff\n", "c\r", "d\n"}},
	{Lines, "BZh9QUJD\nPK\n", []string{"BZh9QUJD\n", "PK\n"}},
	{Lines, "a\n" + bom + "b\n\x1f\x8b\n", []string{"a\n", bom + "b\n", "\x1f\x8b\n"}},
	{
		CSV, bom + "\"a\r\n\r\n\"\"b\",c\r\n\r\n5\" disk,x\n1;\"\n\"",
		[]string{"\"a\r\n\r\n\"\"b\",c\r\n", "5\" disk,x\n", "1;\"\n\"\n"},
	},
	{CSV, "a,\"\"\rb, \"\r\"\r", []string{"a,\"\"\r", "b, \"\r\"\r"}},
}

func TestItems(t *testing.T) {
	kinds := map[Mode]queue.Kind{Values: queue.JSON, Elements: queue.JSON, Actions: queue.Action}
	for _, c := range goodBodies {
		if got, err := itemsOf(c.mode, c.body); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q, %v; want %q", c.body, got, err, c.want)
		}
		s := NewScanner(c.mode, []byte(c.body))
		first, _ := s.Next(nil, 1)
		if len(first) != min(1, len(c.want)) || len(first) > 0 && first[0].Kind != kinds[c.mode] {
			t.Errorf("%q: the first item is %+v", c.body, first)
		}
	}
}

var badBodies = []struct {
	mode  Mode
	body  string
	line  int
	cause string
}{
	{Values, "\xff\xfe{\x00}\x00", 1, "UTF-16"},
	{Values, "{\x00}\x00", 1, "UTF-16"},
	{CSV, "\xfe\xff\x00a", 1, "UTF-16"},
	{Values, "\x1f\x8b\x08\x00", 1, "Content-Encoding"},
	{Lines, "\x1f\x8b\x08\x00", 1, "Content-Encoding"},
	{Values, "\x28\xb5\x2f\xfd\x04\x58", 1, "Content-Encoding: zstd"},
	{Lines, "\x28\xb5\x2f\xfd\x04\x58", 1, "Content-Encoding: zstd"},
	{Lines, "\xfd7zXZ\x00\x00\x04", 1, "xz"},
	{Lines, "BZh91AY&SY\x06\xe4", 1, "bzip2"},
	{CSV, "PK\x03\x04\x14\x00", 1, "xlsx"},
	{Values, "{}\n{\n\"a\":1,\n}", 3, "trailing comma"},
	{Values, "{},\n{}", 1, "trailing comma"},
	{Elements, "[1,\n2,]", 2, "trailing comma"},
	{Values, "{'a':1}", 1, "single quotes"},
	{Values, "hello", 1, "format: custom"},
	{Values, "2027-01-02 up", 1, "format: custom"},
	{Values, "{\r\n\r\n}\r{\n}\n{\"a\":01}", 6, "leading zero"},
	{Values, "{}\n{\"a\":1\n{}", 2, "',' or '}'"},
	{Values, "{}\n{\"a\":\n{}\n", 2, "never ends"},
	{Values, "{}\n{\"a\n{}", 2, "inside a string"},
	{Values, "\"\t\"", 1, `\u0009`},
	{Values, `"C:\Users"`, 1, "escape"},
	{Values, "[nul]", 1, "null"},
	{Values, "1\n[\n\"caf\xe9\"]", 3, "0xe9 is not valid UTF-8"},
	{Values, `{"v":NaN}`, 1, "NaN is not a number that JSON has; write null or a string, or set on_invalid"},
	{Values, `{"v":nan}`, 1, "NaN"},
	{Values, `[-Infinity]`, 1, "Infinity"},
	{Values, `{"v":+Inf}`, 1, "Infinity"},
	{Values, `INFO started`, 1, "format: custom"},
	{Values, "{\"a\":\"caf\xe9\"}", 1, "Latin-1"},
	{Values, "{\xe9:1}", 1, "on_invalid"},
	{Values, nested(maxDepth + 1), 1, "512 deep"},
	{Elements, "\n[{\n},\n2", 2, "never closed"},
	{Elements, "[1 2]", 1, "',' or ']'"},
	{Elements, "[,1]", 1, "a value"},
	{Actions, `{"message":"hi"}`, 1, "format: elasticsearch"},
	{Actions, `{"index":"logs"}`, 1, "format: elasticsearch"},
	{Actions, "{\"index\":{}}\r\n\r\n{}\r\n{}", 4, "format: elasticsearch"},
	{Actions, "{\"index\":{},\"create\":{}}\n{}", 1, "one verb"},
	{Actions, "{\"index\":{}} {}", 1, "line to itself"},
	{Actions, "{\"index\":{}}\n{} {}", 2, "line to itself"},
	{Actions, "{\"index\":{}}\n\n", 1, "no source"},
	{Actions, "{\"index\":{}}\n[]", 2, "JSON object"},
	{Actions, "{\"update\":{}}\n{}", 1, "needs an _id"},
	{Actions, `{"delete":{"_id":null}}`, 1, "needs an _id"},
	{Actions, `{"delete":{"_id":{}}}`, 1, "must not be an object"},
	{Actions, `{"delete":{"_id":1,"_id":2}}`, 1, "twice"},
	{Actions, `{"delete":{"id":1}}`, 1, `unknown key "id"`},
	{Actions, `{"delete":{"_id":"` + strings.Repeat("é", 257) + `"}}`, 1, "514 bytes"},
	{CSV, "a\n\"b\nc\",\"d\ne\n", 3, "never closed"},
}

func TestMistakes(t *testing.T) {
	for i, c := range badBodies {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			_, err := itemsOf(c.mode, c.body)
			wantError(t, err, c.line, c.cause)
		})
	}
}

func TestObjectsOnly(t *testing.T) {
	for mode, cause := range map[Mode]string{Values: "?split=array", Elements: "JSON object"} {
		s := NewScanner(mode, []byte("{}\n[{},1]"))
		s.ObjectsOnly = true
		_, err := drain(&s)
		wantError(t, err, 2, cause)
	}
}

func TestAddedLineEndStaysOutOfTheCallersBuffer(t *testing.T) {
	buf := []byte("ab")
	s := NewScanner(Lines, buf[:1])
	if got, _ := drain(&s); !slices.Equal(got, []string{"a\n"}) || string(buf) != "ab" {
		t.Errorf("got %q, and the buffer is %q", got, buf)
	}
}

func TestFailedActionsAreLeftOut(t *testing.T) {
	s := NewScanner(Actions, []byte(strings.Join([]string{
		`{"index":{"_id":"a"}}`, `{"cut":`,
		`{"create":{}}`, `{"ok":1}`,
		`{"update":{}}`, `{"doc":{}}`,
		`{"delete":{}}`,
		`{"index":{}}`, "{\"a\":\"\xff\"}",
		`{"index":{}}`, `7`,
		`{"delete":{"_id":"b"}}`,
		`{"upsert":{}}`,
	}, "\n")))
	var failed []string
	s.Failed = func(n int, a Action, _ error) { failed = append(failed, fmt.Sprintf("%d %s %s", n, a.Verb, a.ID)) }
	got, err := drain(&s)
	wantError(t, err, 13, "action line")
	if want := []string{"{\"create\":{}}\n{\"ok\":1}", `{"delete":{"_id":"b"}}`}; !slices.Equal(got, want) {
		t.Errorf("items: got %q, want %q", got, want)
	}
	if want := []string{"0 index a", "2 update ", "3 delete ", "4 index ", "5 index "}; !slices.Equal(failed, want) {
		t.Errorf("failures: got %q, want %q", failed, want)
	}
}

func TestParseAction(t *testing.T) {
	for _, c := range [][2]string{
		{"{\"index\":{}}\n{\"a\":1}", `index|{}|||{"a":1}|`},
		{
			`{ "delete" : { "_id" : 1.50 , "_index":"x" } }`,
			`delete|{ "_id" : 1.50 , "_index":"x" }|1.50|x||_id=1.50 _index="x" `,
		},
		{
			"{\"upd\\u0061te\":{\"\\u005fid\":\"\\u00e9\\n\"}}\n{}",
			`update|{"\u005fid":"\u00e9\n"}|é` + "\n" + `||{}|_id="\u00e9\n" `,
		},
		{
			"{\"create\":{\"dynamic_templates\":{\"_id\":\"x\"}}}\n{}",
			`create|{"dynamic_templates":{"_id":"x"}}|||{}|dynamic_templates={"_id":"x"} `,
		},
	} {
		item, want := c[0], c[1]
		a, err := ParseAction([]byte(item))
		got := fmt.Sprintf("%s|%s|%s|%s|%s|", a.Verb, a.Meta, a.ID, a.Index, a.Source)
		for key, value := range a.Fields() {
			got += fmt.Sprintf("%s=%s ", key, value)
		}
		if err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", item, got, err, want)
		}
	}
	for _, item := range []string{"", "{", "{}", "1", ` {"index":{}}`, `{"delete":{}}`} {
		if _, err := ParseAction([]byte(item)); !fault.Is(err, fault.Invalid) {
			t.Errorf("%q: got error %v", item, err)
		}
	}
}

func TestModeFor(t *testing.T) {
	const plain, bulk = "http://127.0.0.1/in", "http://127.0.0.1/_bulk"
	for _, c := range []struct {
		format schema.Format
		url    string
		want   map[string]Mode
	}{
		{schema.NDJSON, plain, map[string]Mode{"": Values, "array": Elements}},
		{schema.JSONArray, bulk, map[string]Mode{"": Values, "array": Elements}},
		{schema.Elasticsearch, bulk, map[string]Mode{"": Values, "array": Elements}},
		{schema.NDJSON, bulk, map[string]Mode{"": Actions}},
		{schema.Custom, bulk, map[string]Mode{"": Actions}},
		{schema.Custom, plain, map[string]Mode{"": Whole, "lines": Lines, "csv": CSV}},
	} {
		for _, param := range []string{"", "array", "lines", "csv", "yes"} {
			got, err := ModeFor(&schema.Queue{Format: c.format, URLs: schema.Strings{c.url}}, param)
			if want, fits := c.want[param]; got != want || fits == fault.Is(err, fault.Invalid) {
				t.Errorf("%s at %s, split=%s: got %v, %v", c.format, c.url, param, got, err)
			}
		}
	}
}

func TestNothingIsAllocated(t *testing.T) {
	dst := make([]queue.Item, 0, 100)
	for mode, item := range map[Mode]string{
		Values: "{\n\"a\":1}\n", Elements: "[1]", Lines: "a\n", CSV: "\"a\n\"\n",
		Actions: "{\"index\":{\"_id\":\"a\"}}\r\n{}\r\n",
	} {
		sent := bytes.Repeat([]byte(item), cap(dst))
		body := bytes.Clone(sent)
		allocs := testing.AllocsPerRun(10, func() {
			copy(body, sent)
			s := NewScanner(mode, body)
			items, err := s.Next(dst, cap(dst))
			if err == nil && mode == Actions {
				_, err = ParseAction(items[0].Data)
			}
			if err != nil || len(items) != cap(dst) {
				t.Fatalf("mode %d: %d items, %v", mode, len(items), err)
			}
		})
		if allocs > 0 {
			t.Errorf("mode %d: %v allocations", mode, allocs)
		}
	}
}
