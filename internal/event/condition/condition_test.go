package condition_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/event/condition"
)

const event = `{"@timestamp":"2027-01-02T10:00:00Z","level":"error","status":503,"code":"404","took":1.5,` +
	`"type":"audit","count":3,"date":"today","id":9007199254740993,"ok":false,"none":null,"word":"inf",` +
	`"user":{"id":7,"name":"J\u00f6rg"},"http.method":"GET","k8s":{"pod.name":"web-1"},"tags":["a","b"],` +
	`"span":18446744073709551615,"low":-9223372036854775809,"spans":[{"id":18446744073709551615,"x":1e400}],` +
	`"items":[{"sku.id":"1","gift":true},{"sku":{"id":2}}]}`

var outcomes = map[string]bool{
	`level != "debug" && status >= 400`:                                true,
	`level == "debug" or status < 400`:                                 false,
	`type == "audit" && count == 3 && date != nil`:                     true,
	`type(count) == "int" && count(tags, # > "a") == 1`:                true,
	`field("@timestamp") startsWith "2027"`:                            true,
	`$env["@timestamp"] endsWith "Z"`:                                  true,
	`date(field("@timestamp")) > date("2027-01-01")`:                   true,
	`user.id == 7 && user?.name == "Jörg"`:                             true,
	`field("user").id == 7 && user["id"] == 7`:                         true,
	`http.method == "GET" && k8s.pod.name == "web-1"`:                  true,
	`tags[1] == "b" && tags[2] == nil && tags[-1] == "b"`:              true,
	`missing == nil && missing.deep.er == nil && none == nil`:          true,
	`missing != "debug"`:                                               true,
	`missing >= 400`:                                                   false,
	`missing < 400`:                                                    false,
	`missing >= 400 || level == "error"`:                               true,
	`!(missing >= 400)`:                                                true,
	`level > 3 || user < 1 || ok >= 0`:                                 false,
	`missing contains "x" || status matches "5"`:                       false,
	`missing not contains "x"`:                                         true,
	`code == 404 && code >= 400 && 500 > code`:                         true,
	`status == "503" && took == "1.50"`:                                true,
	`code == "404.0"`:                                                  false,
	`code < "5" && code > 5`:                                           true,
	`word > 1`:                                                         false,
	`id == 9007199254740993 && id != 9007199254740992`:                 true,
	`span == "18446744073709551615" && span != "18446744073709551614"`: true,
	`span > "18446744073709551614" && span < "018446744073709551616"`:  true,
	`low < "-9223372036854775808" && low > "-9223372036854775810"`:     true,
	`"9223372036854775808" > 9223372036854775807 && span > 1e19`:       true,
	`any(spans, .id == "18446744073709551614")`:                        false,
	`any(spans, .id == span && .x > 1)`:                                true,
	`string(span) == "18446744073709551615"`:                           true,
	`field("@timestamp") > date("2027-01-02") - duration("1h")`:        true,
	`date("2027-01-03") > field("@timestamp")`:                         true,
	`field("@timestamp") == date("2027-01-02T11:00:00+01:00")`:         true,
	`date > date("2027-01-02") || date <= date("2027-01-02")`:          false,
	`$.user.id == 7 && $["http.method"] == "GET" && $.tags[0] == "a"`:  true,
	`400 <= status < 600 && took > -1`:                                 true,
	`1 < user.id + 1 < 9`:                                              true,
	`level in ["warn", "error"] && code in [404]`:                      true,
	`status in ["warn"] || missing in [1] || 1 in missing`:             false,
	`status in 500..599 && status not in 400..499`:                     true,
	`"a" in tags && "id" in user && tags == ["a", "b"]`:                true,
	`level matches "^(err|warn)" && level matches level`:               true,
	`ok || missing`:   false,
	`!missing && !ok`: true,
	`(missing ?? 1) == 1 && (missing ? false : true)`:                          true,
	`any(items, .sku.id == 2) && all(items, .sku.id > 0) && one(items, .gift)`: true,
	`let level = upper(level); level == "ERROR"`:                               true,
	`status / 100 > 5 && len(tags) == 2`:                                       true,
}

func TestMatch(t *testing.T) {
	for text, want := range outcomes {
		// The second form keeps every part of the expression on expr-lang's virtual machine.
		for _, text := range []string{text, "[(" + text + ")][-1]"} {
			c, err := condition.Compile(text)
			if err != nil {
				t.Errorf("%s: %v", text, err)
				continue
			}
			if got, err := c.Match([]byte(event)); got != want || err != nil {
				t.Errorf("%s is %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestOtherErrorsAreReported(t *testing.T) {
	for _, text := range []string{`level`, `!status`, `len(status) > 0`, `missing + 1 > 0`, `int(level) > 0 || true`} {
		c, err := condition.Compile(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got, err := c.Match([]byte(event)); got || err == nil {
			t.Errorf("%s is %v, %v; want an error", text, got, err)
		}
	}
}

func TestMistakesNameTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		" ":                          "line 1, column 1: the condition is empty",
		`level = "debug"`:            "line 1, column 7: write == to compare",
		"a == 1 &&\n  b ==":          "line 2, column 6: the condition ends too soon",
		"a == 1 &&\n  nope(b)":       "line 2, column 3: there is no function nope",
		`a matches "("`:              "line 1, column 11: error parsing regexp",
		`field(a) == 1`:              "line 1, column 1: field takes one path in quotes",
		`field("a..b") == 1`:         `line 1, column 7: "a..b" is not the path of a field`,
		`a && "yes"`:                 "line 1, column 6: this is neither true nor false",
		`a == 1 + "x"`:               "line 1, column 8: invalid operation",
		`level.toLowerCase() == "x"`: "line 1, column 7: a field has no methods",
		`id == 18446744073709551615`: "line 1, column 26: this number is too large; put it in quotes",
		`a == 1 AND b == 2`:          "line 1, column 8: write && for AND",
		`a == 1 OR b == 2`:           "line 1, column 8: write || for OR",
		`a in (1, 2)`:                `line 1, column 8: a comma does not belong here`,
		`a matches "\d+"`:            "line 1, column 13: write a backslash twice",
		`@timestamp > 1`:             `line 1, column 1: write a name that has an @ as field("@timestamp")`,
	} {
		_, err := condition.Compile(text)
		var mistake *condition.Error
		if !errors.As(err, &mistake) || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

const usual = `level != "debug" && (status >= 400 || code in [1, 2]) && !(user.id == nil) && ok == false`

func TestTheUsualConditionAllocatesNothing(t *testing.T) {
	c, err := condition.Compile(usual)
	if err != nil {
		t.Fatal(err)
	}
	document := []byte(event)
	if allocations := testing.AllocsPerRun(10, func() { _, _ = c.Match(document) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// FuzzCondition checks that no text and no document cause a panic.
func FuzzCondition(f *testing.F) {
	for text := range outcomes {
		f.Add(text, event)
	}
	f.Fuzz(func(t *testing.T, text, document string) {
		c, err := condition.Compile(text)
		if err != nil {
			return
		}
		if holds, err := c.Match([]byte(document)); holds && err != nil {
			t.Errorf("%s holds, with the error %v", text, err)
		}
	})
}
