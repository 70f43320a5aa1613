package websub

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html"

	"github.com/bulkhub/bulkhub/internal/base/redact"
)

// links are the hubs and the self URLs that a topic names, which is how subscribers discover both.
type links struct {
	hubs, selves []string
	base         *url.URL
}

var (
	linkValue    = regexp.MustCompile(`<([^>]*)>([^<]*)`)
	linkRelation = regexp.MustCompile(`(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^;,\s]+))`)
)

// discoverLinks looks where a subscriber does: in the Link header, or if that has none, in a feed or a page.
func discoverLinks(resp *http.Response, body []byte) links {
	l := links{base: resp.Request.URL}
	for _, link := range linkValue.FindAllStringSubmatch(strings.Join(resp.Header["Link"], ","), -1) {
		if relation := linkRelation.FindStringSubmatch(link[2]); relation != nil {
			l.add(relation[1]+relation[2], link[1])
		}
	}
	contentType := strings.ToLower(resp.Header.Get("Content-Type"))
	isMarkup := strings.Contains(contentType, "xml") || strings.Contains(contentType, "html")
	if len(l.hubs)+len(l.selves) == 0 && isMarkup {
		l.addElements(body[:min(len(body), maxDiscovery)])
	}
	return l
}

func (l *links) add(relations, target string) {
	absolute, err := l.base.Parse(strings.TrimSpace(target))
	if err != nil || target == "" || len(target) > maxURL {
		return
	}
	for relation := range strings.FieldsSeq(strings.ToLower(relations)) {
		switch relation {
		case "hub":
			l.hubs = append(l.hubs, absolute.String())
		case "self":
			l.selves = append(l.selves, absolute.String())
		}
	}
}

// addElements reads the link elements of Atom, RSS or HTML, up to the first entry, whose links are its own.
func (l *links) addElements(markup []byte) {
	tokens := html.NewTokenizer(bytes.NewReader(markup))
	tokens.AllowCDATA(true)
	for kind := tokens.Next(); kind != html.ErrorToken; kind = tokens.Next() {
		if kind != html.StartTagToken && kind != html.SelfClosingTagToken {
			continue
		}
		if kind == html.SelfClosingTagToken {
			tokens.NextIsNotRawText() // In XML, <title/> is complete.
		}
		element := tokens.Token()
		switch element.Data[strings.LastIndexByte(element.Data, ':')+1:] {
		case "entry", "item", "body":
			return
		case "link":
			l.add(attribute(element, "rel"), attribute(element, "href"))
		}
	}
}

func attribute(element html.Token, name string) string {
	for _, a := range element.Attr {
		if a.Key == name {
			return a.Val
		}
	}
	return ""
}

// noteLinks records the links that lead subscribers elsewhere.
func (s *fetchState) noteLinks(l links, hubURL string) {
	s.OtherHub = firstUnlessAnyIs(l.hubs, hubURL)
	s.OtherSelf = firstUnlessAnyIs(l.selves, s.Topic)
}

func firstUnlessAnyIs(urls []string, wanted string) string {
	if len(urls) == 0 || slices.ContainsFunc(urls, func(u string) bool { return sameURL(u, wanted) }) {
		return ""
	}
	return urls[0]
}

// sameURL also takes a URL with no path for the one whose path is a slash.
func sameURL(a, b string) bool {
	withPath := func(s string) string {
		if strings.Count(s, "/") == len("//") {
			s += "/"
		}
		return canonical(s)
	}
	return withPath(a) == withPath(b)
}

// warning says what is wrong with a topic's links, or is "".
func (s *fetchState) warning(hubURL string) string {
	var warnings []string
	if s.OtherHub != "" && !sameURL(s.OtherHub, hubURL) {
		warnings = append(warnings,
			fmt.Sprintf("the topic names another hub, %s, so subscribers will renew there", redact.URL(s.OtherHub)))
	}
	if s.OtherSelf != "" {
		warnings = append(warnings, fmt.Sprintf("the topic names another self URL, %s, "+
			"so subscribers will ask for that and miss the pings of this one", redact.URL(s.OtherSelf)))
	}
	return strings.Join(warnings, "; ")
}
