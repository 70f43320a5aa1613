package websub

import (
	"regexp"
	"slices"
	"strings"
)

// pattern is a canonical topic in which * stands for any text. Strangers write
// the patterns of pings, so a match takes one pass over the topic.
type pattern struct {
	whole glob
	// origin is set if the scheme or the host has a *, which must stay there, or
	// https://*.example.org/ would match https://other.org/.example.org/.
	origin, rest glob
}

func newPattern(text string) pattern {
	p := pattern{whole: newGlob(text)}
	origin, rest := cutOrigin(text)
	if rest == "" && strings.HasSuffix(origin, "*") { // As in https://*, it stands for the path too.
		rest = "*"
	}
	if strings.Contains(text, "://") && strings.Contains(origin, "*") {
		p.origin, p.rest = newGlob(origin), newGlob(rest)
	}
	return p
}

// prefix is the text up to the first *.
func (p pattern) prefix() string { return p.whole[0] }

func (p pattern) matches(topic string) bool {
	if p.origin == nil {
		return p.whole.matches(topic)
	}
	origin, rest := cutOrigin(topic)
	return !strings.Contains(origin, "@") && p.origin.matches(origin) && p.rest.matches(rest)
}

func anyMatches(patterns []pattern, topic string) bool {
	return slices.ContainsFunc(patterns, func(p pattern) bool { return p.matches(topic) })
}

// glob is the text around and between the stars.
type glob []string

var stars = regexp.MustCompile(`\*+`)

func newGlob(text string) glob { return strings.Split(stars.ReplaceAllString(text, "*"), "*") }

func (g glob) matches(text string) bool {
	text, ok := strings.CutPrefix(text, g[0])
	if len(g) == 1 {
		return ok && text == ""
	}
	for i := 1; ok && i < len(g)-1; i++ {
		_, text, ok = strings.Cut(text, g[i])
	}
	return ok && strings.HasSuffix(text, g[len(g)-1])
}

// cutOrigin splits a URL after its host and port.
func cutOrigin(s string) (origin, rest string) {
	start := 0
	if scheme, _, found := strings.Cut(s, "://"); found {
		start = len(scheme) + len("://")
	}
	if end := strings.IndexAny(s[start:], "/?#"); end >= 0 {
		return s[:start+end], s[start+end:]
	}
	return s, ""
}

// wildHost reports whether a URL has a * before its path.
func wildHost(s string) bool {
	origin, _ := cutOrigin(s)
	return strings.Contains(origin, "*")
}
