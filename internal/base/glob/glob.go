// Package glob matches names and URLs against patterns in which * stands for any text.
// A match takes one pass over the text, so a pattern may come from a stranger.
package glob

import (
	"regexp"
	"slices"
	"strings"
)

// Pattern is a compiled pattern. If it is a URL with a * in its scheme or host, that * stays
// there: otherwise https://*.example.org/ would match https://other.org/.example.org/.
type Pattern struct {
	whole parts
	// origin and rest are set only for a URL with a * before its path.
	origin, rest parts
}

// New compiles a pattern. Every text is a valid one.
func New(text string) Pattern {
	p := Pattern{whole: split(text)}
	origin, rest := CutOrigin(text)
	if rest == "" && strings.HasSuffix(origin, "*") { // As in https://*, it stands for the path too.
		rest = "*"
	}
	if strings.Contains(text, "://") && strings.Contains(origin, "*") {
		p.origin = split(origin)
		p.rest = split(rest)
	}
	return p
}

// Prefix returns the pattern's text up to the first *.
func (p Pattern) Prefix() string { return p.whole[0] }

// Matches reports whether the whole text matches.
func (p Pattern) Matches(text string) bool {
	if p.origin == nil {
		return p.whole.match(text)
	}
	origin, rest := CutOrigin(text)
	return !strings.Contains(origin, "@") && p.origin.match(origin) && p.rest.match(rest)
}

// MatchesAllWithPrefix reports whether every text that starts with prefix matches.
func (p Pattern) MatchesAllWithPrefix(prefix string) bool {
	endsInStar := len(p.whole) > 1 && p.whole[len(p.whole)-1] == ""
	return endsInStar && p.Matches(prefix)
}

// Set is a list of patterns, any of which may match.
type Set []Pattern

// NewSet compiles each pattern.
func NewSet(texts []string) Set {
	var set Set
	for _, text := range texts {
		set = append(set, New(text))
	}
	return set
}

// Matches reports whether one of the patterns matches the text.
func (s Set) Matches(text string) bool {
	return slices.ContainsFunc(s, func(p Pattern) bool { return p.Matches(text) })
}

// parts is the text around and between a pattern's stars.
type parts []string

var stars = regexp.MustCompile(`\*+`)

func split(text string) parts { return strings.Split(stars.ReplaceAllString(text, "*"), "*") }

func (p parts) match(text string) bool {
	text, ok := strings.CutPrefix(text, p[0])
	if len(p) == 1 {
		return ok && text == ""
	}
	for i := 1; ok && i < len(p)-1; i++ {
		_, text, ok = strings.Cut(text, p[i])
	}
	return ok && strings.HasSuffix(text, p[len(p)-1])
}

// CutOrigin splits a URL after its host and port.
func CutOrigin(url string) (origin, rest string) {
	start := 0
	if scheme, _, found := strings.Cut(url, "://"); found {
		start = len(scheme) + len("://")
	}
	end := strings.IndexAny(url[start:], "/?#")
	if end < 0 {
		return url, ""
	}
	return url[:start+end], url[start+end:]
}
