package websub

import (
	"net/http"
	"net/url"
	"testing"
)

const (
	linkedHub   = "https://hub.example.org"
	linkedTopic = "https://blog.example.org/feed"
)

var linkCases = []struct{ header, body, otherHub, otherSelf string }{
	{"", "<feed/>", "", ""},
	{`<https://HUB.example.org/>; rel=hub, </feed>; type="a/b"; rel="self alternate"`,
		`<link rel="hub" href="https://unread.example/">`, "", ""},
	{`<https://a.example/>; rel="hub", <https://hub.example.org>; rel="hub"`, "", "", ""},
	{`<https://a.example/>; REL="Hub", <feed.xml>; rel="self"`, "",
		"https://a.example/", "https://blog.example.org/feed.xml"},
	{`</next>; rel="next"`, `<?xml version="1.0"?><rss><channel><title/><link>https://blog.example.org</link>
		<atom:link href='https://a.example/?a&amp;b' rel='hub'/>`, "https://a.example/?a&b", ""},
	{"", `<feed><entry><link rel="self" href="/posts/1"/></entry></feed>`, "", ""},
	{"", `<!doctype html><link rel=self href=http://blog.example.org/feed><body><link rel=hub href=/comment>`,
		"", "http://blog.example.org/feed"},
}

func stateAfter(header, body string) fetchState {
	base, _ := url.Parse(linkedTopic)
	resp := &http.Response{
		Header:  http.Header{"Link": {header}, "Content-Type": {"text/xml"}},
		Request: &http.Request{URL: base},
	}
	state := fetchState{Topic: linkedTopic}
	state.noteLinks(discoverLinks(resp, []byte(body)), linkedHub)
	return state
}

func TestLinksThatLeadElsewhereAreFound(t *testing.T) {
	for _, c := range linkCases {
		if got := stateAfter(c.header, c.body); got.OtherHub != c.otherHub || got.OtherSelf != c.otherSelf {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func FuzzLinksAreBounded(f *testing.F) {
	for _, c := range linkCases {
		f.Add(c.header, c.body)
	}
	f.Fuzz(func(t *testing.T, header, body string) {
		if got := stateAfter(header, body); len(got.warning(linkedHub)) > 8*maxURL {
			t.Errorf("got %+v", got)
		}
	})
}
