package websub

import (
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/glob"
)

func TestCanonical(t *testing.T) {
	for in, want := range map[string]string{
		"HTTPS://Blog.Example.ORG/%7Eme/%41?q=%2f": "https://blog.example.org/~me/A?q=%2F",
		"http://Me:Pw@%41.example/":                "http://Me:Pw@a.example/",
		"Café <a> 100%":                            "Caf%C3%A9%20%3Ca%3E%20100%25",
		"%%34%31":                                  "%2541",
	} {
		if got := canonical(in); got != want {
			t.Errorf("%s: got %s, want %s", in, got, want)
		}
	}
}

func TestHubPattern(t *testing.T) {
	for path, want := range map[string]string{
		"": "/{$}", "/": "/{$}", "/hub.php": "/hub.php", "/a/b/": "/a/b/{$}", "/{x}": "/%7Bx%7D",
		"/api/hub": "", "//": "", "/a/../b": "",
	} {
		if got, err := hubPattern("https://hub.example.org" + path); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", path, got, err)
		}
	}
}

// Whatever is taken for a topic has one spelling, matches itself and cannot break out of a Link header.
func FuzzTopic(f *testing.F) {
	for _, seed := range []string{
		"advice", "HTTP://A:b@%41:80/%7e/é?x=%zz#y", "%68ttp://A/", "http://[::1]/*",
		"a>; rel=\"hub\"", "http://%C3%A9/",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		topic, err := parseTopic("topic", text)
		if err != nil {
			return
		}
		if canonical(topic) != topic || strings.ContainsAny(topic+escape(text), "<>\" \r\n") ||
			!strings.Contains(topic, "*") && !glob.New(topic).Matches(topic) {
			t.Errorf("%q became %q, and then %q", text, topic, canonical(topic))
		}
	})
}

// The standard library is stricter, but where it reads a form the two agree.
func FuzzForm(f *testing.F) {
	f.Add("hub.mode=publish&hub.topic=a+b%26&x=1&hub%2Etopic")
	f.Fuzz(func(t *testing.T, body string) {
		got, err := parseForm("", []byte(body), "")
		want, wantErr := url.ParseQuery(body)
		if wantErr != nil || body != strings.TrimSpace(body) ||
			strings.ContainsAny(body, "[\uFEFF") || strings.Contains(strings.ToLower(body), "%5b") {
			return
		}
		for _, name := range parameters {
			if err != nil || strings.Join(got[name], "\x00") != strings.Join(want[name], "\x00") {
				t.Fatalf("%s is %q, want %q (%v)", name, got[name], want[name], err)
			}
		}
	})
}
