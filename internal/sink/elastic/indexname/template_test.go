package indexname

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

var morning = time.Date(2027, 1, 2, 10, 30, 0, 0, time.UTC)

func name(t testing.TB, text, document string) (string, error) {
	t.Helper()
	template, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	var hour Hour
	hour.Set(morning.Unix())
	got, err := template.Append(nil, []byte(document), &hour, true)
	return string(got), err
}

func TestNames(t *testing.T) {
	for _, c := range []struct{ template, document, want, problem string }{
		{"logs-{{service}}-%Y.%m.%d-%H", `{"service":"Web"}`, "logs-web-2027.01.02-10", ""},
		{"l-{{ a.b | x }}-{{n}}", `{"a.b":"É \"/\\*?<>|,#:\n","n":-1.5}`, "l-é_____________--1.5", ""},
		{"l-{{a|other}}{{b|}}", `{"a":""}`, "l-other", ""},
		{"l-{{a|other}}", `{"a":{"b":1}}`, "l-other", ""},
		{"l-{{a}}", `{"a":"%Y{{a}}"}`, "l-%y{{a}}", ""},
		{"<l-{now/d{yyyy.MM|+01:00}}>", `{}`, "<l-{now/d{yyyy.MM|+01:00}}>", ""},
		{"l-{{a}}", `{"a":null}`, "", "{{a|other}}"},
		{"l-{{a}}", `{"a":"` + strings.Repeat("x", 254) + `"}`, "", "255 bytes"},
	} {
		got, err := name(t, c.template, c.document)
		if c.problem == "" && (err != nil || got != c.want) {
			t.Errorf("%s of %s: got %q, %v; want %q", c.template, c.document, got, err, c.want)
		}
		if c.problem != "" && (err == nil || !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%s of %s: got %q, %v; want %q", c.template, c.document, got, err, c.problem)
		}
	}
}

func TestMistakesHaveTheirColumn(t *testing.T) {
	for text, want := range map[string]string{
		"_logs":            "column 1: an index name cannot start",
		"{{a}}-logs":       "column 1: the name must start with fixed text",
		"%Y{{a}}":          "column 3: the name must start with fixed text",
		"é-Logs":           "column 3: must be a lower-case",
		"logs-%y":          "column 6: must be a lower-case",
		"logs-{{a}":        "column 6: this field is not closed",
		"logs-{{a-{{b}}":   "column 6: this field is not closed",
		"logs-{a}}":        "column 8: these }} close nothing",
		"logs-{{}}":        "column 6: ",
		"logs-{{a|Other}}": "column 6: the default",
		"<logs-{{a}}>":     "column 7: a name in < >",
	} {
		if _, err := Parse(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestTimes(t *testing.T) {
	for _, text := range []string{
		`"2027-01-02T10:30:00Z"`, `"2027-01-02t10:30:00.123456789z"`, `"2027-01-01T23:30:00-11:00"`,
		`"2027-01-02 10:30:00"`, `"2027-01-02 10:30:00,123"`, `"2027-01-02T10:30:00"`, `"2027-01-02T11:30:00.000+0100"`,
		`1798885800`, `1798885800.5`, `"1798885800123"`, `1798885800123456`, `1798885800123456789`, `1.7988858e12`,
	} {
		if got, ok := ParseTime(field.Value(text)); !ok || got != morning.Unix() {
			t.Errorf("%s: got %v, %v", text, time.Unix(got, 0).UTC(), ok)
		}
	}
	for _, text := range []string{``, `null`, `"soon"`, `-5`, `1e30`, `"2027-13-02T10:30:00Z"`, `"0001-01-01T00:00:00Z"`} {
		if got, ok := ParseTime(field.Value(text)); ok {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

// FuzzName checks that no template which parses, and no event, gives anything but one plain name.
func FuzzName(f *testing.F) {
	f.Add("logs-{{a}}-%Y", `"},"x":<{now}>`)
	f.Add("l{{a|b}}", "İ\xff\u2028")
	f.Fuzz(func(t *testing.T, text, value string) {
		if _, err := Parse(text); err != nil || text == "" || IsDateMath(text) {
			return
		}
		document, _ := json.Marshal(map[string]string{"a": value})
		got, err := name(t, text, string(document))
		plain := utf8.ValidString(got) && got == strings.ToLower(got) && !strings.ContainsAny(got, "\\/*?\"<>|,#: \r\n")
		if err == nil && (!plain || got[0] != text[0] && text[0] != '%') {
			t.Fatalf("%q gave %q", text, got)
		}
	})
}

// FuzzTimeReader checks that an event's hour never depends on the event before it.
// Otherwise a retry could go to another index.
func FuzzTimeReader(f *testing.F) {
	for _, rest := range []string{`:59:59.1Z"`, `:60:00Z"`, `:00:00.Z"`, `:00:00+01:00"`, `:0a:00Z"`} {
		f.Add(`"2027-01-02T10:30:00Z"`, `"2027-01-02T10`+rest)
	}
	f.Fuzz(func(t *testing.T, before, text string) {
		var used, fresh TimeReader
		used.Hour(field.Value(before))
		got, gotOK := used.Hour(field.Value(text))
		if want, ok := fresh.Hour(field.Value(text)); ok != gotOK || ok && got != want {
			t.Fatalf("got %v, %v; want %v, %v", got, gotOK, want, ok)
		}
	})
}
