package redact

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
)

func TestURL(t *testing.T) {
	for in, want := range map[string]string{
		"":                                       "",
		"https://host:9200/a/_bulk":              "https://host:9200/a/_bulk",
		"http://[::1]:80/@me":                    "http://[::1]:80/@me",
		"https://ann:pw@host/x?key=k&n=1":        "https://ann:***@host/x?key=***&n=***",
		"https://hooks.slack.com/services/T/B/x": "https://hooks.slack.com/services/***",
		"https://chat/hooks/8fk3mz0q7wxj5tn1cyb6hr4dse":              "https://chat/hooks/***",
		"http://h/publish/0b0c5a52-7d0e-4f3b-9a41-6c1d2e3f4a5b/?a=b": "http://h/publish/***/?a=***",
		"http://h/logs-production-2027.01.02/_bulk":                  "http://h/logs-production-2027.01.02/_bulk",
		"?":                                 "?",
		"https://token@host":                "https://***@host",
		"https://token:@host":               "https://***@host",
		"https://ann:p@ss@host/":            "https://ann:***@host/",
		"https://ann:p/s#s?@host/":          "https://ann:***@host/",
		"ann:pw@host:9200":                  "ann:***@host:9200",
		"https://host/?dG9rZW4=#access=abc": "https://host/?***#***",
		"https://host/?to=a@b.c":            "https://host/?to=***",
	} {
		if got := URL(in); got != want || URL(got) != want {
			t.Errorf("URL(%q) = %q, then %q; want %q", in, got, URL(got), want)
		}
	}
}

func TestMaskerText(t *testing.T) {
	const secret = `p@ss w/rd"<&é`
	m := New("", secret, "Bearer tok-12345", "abcdefgh", "efghijkl", "e")
	for in, want := range map[string]string{
		"said " + secret + ".":             "said ***.",
		url.QueryEscape(secret):            Mask,
		url.PathEscape(secret):             Mask,
		`{"echo":"p@ss w\/rd\"<&é"}`:       `{"echo":"***"}`,
		"p@ss w/rd&#34;&lt;&amp;é":         Mask,
		"bad token tok-12345":              "bad token ***",
		`Post "http://u:pw@h/?key=k": EOF`: `Post "http://u:***@h/?key=***": EOF`,
		"abcdefghijkl":                     Mask,
		"the letter e here":                "the letter *** here",
		"see http://u:other@h/?k=v ok":     "see http://u:***@h/?k=*** ok",
	} {
		if got := m.Text(in); got != want {
			t.Errorf("Text(%q) = %q, want %q", in, got, want)
		}
	}
	for _, user := range []string{"a", "ab", "abc"} {
		basic := base64.StdEncoding.EncodeToString([]byte(user + ":" + secret))
		if got := m.Text(basic); len(strings.TrimRight(got, "=")) > 10 {
			t.Errorf("Basic credentials of %q became %q", user, got)
		}
	}
}

func TestHeader(t *testing.T) {
	in := http.Header{
		"Authorization": {"Basic abc"}, "cookie": {"a=1", "b=2"}, "Dd-Api-Key": {"k"},
		"Referer": {"https://h/?t=1"}, "Accept": {"*/*"},
	}
	want := http.Header{
		"Authorization": {Mask}, "cookie": {Mask, Mask}, "Dd-Api-Key": {Mask},
		"Referer": {"https://h/?t=***"}, "Accept": {"*/*"},
	}
	if got := Header(in); !reflect.DeepEqual(got, want) || in.Get("Authorization") != "Basic abc" {
		t.Errorf("got %v, leaving %v", got, in)
	}
}

func TestJSON(t *testing.T) {
	for _, c := range [][2]string{
		{
			`{"password":123,"username":"u","n":1.50,"key":"user.id"}`,
			`{"password":"***","username":"u","n":1.50,"key":"user.id"}`,
		},
		{`{"headers":{"X-A":"1","X-B":["2"]}}`, `{"headers":{"X-A":"***","X-B":["***"]}}`},
		{`{"headers":["X-A: 1","odd"]}`, `{"headers":["X-A: ***","***"]}`},
		{
			`{"callback":"http://u:p@h/?a=b","sign_secret":"s"}`,
			`{"callback":"http://u:***@h/?a=***","sign_secret":"***"}`,
		},
		{
			`{"oauth2":{"token_url":"http://h/t","client_secret":"http://s"}}`,
			`{"oauth2":{"token_url":"http://h/t","client_secret":"***"}}`,
		},
		{`{"script":"f('http://h/?a=b')","password":""}`, `{"script":"f('http://h/?a=b')","password":""}`},
		{`{"password":"cut`, `"***"`},
		{``, ``},
	} {
		in, want := c[0], c[1]
		if got := JSON([]byte(in)); string(got) != want {
			t.Errorf("JSON(%s) = %s, want %s", in, got, want)
		}
	}
}

func TestQuery(t *testing.T) {
	for in, want := range map[string]string{
		"":                            "",
		"event=push&page=2&empty=":    "event=push&page=2&empty=",
		"hub.verify_token=x&Key=x":    "hub.verify_token=***&Key=***",
		"%74oken=x&code=x&sig=x":      "%74oken=***&code=***&sig=***",
		"t=a1b2c3d4e5f6a7b8c9d0e1":    "t=***",
		"hunter2&aHVudGVyMg==&a=%zz":  "***&***&a=***",
		"next=http%3A%2F%2Fu:p@h&a=b": "next=***&a=b",
	} {
		if got := Query(in); got != want {
			t.Errorf("%q became %q, not %q", in, got, want)
		}
	}
	if got := CallbackURL("http://u:p@h/feed?feed=a&token=x"); got != "http://u:***@h/feed?feed=a&token=***" {
		t.Error(got)
	}
}
