// Package redact masks secrets in whatever is logged, stored as a reason or shown.
package redact

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Mask stands where a secret was.
const Mask = "***"

// URL masks a URL's password, tokens in its path, its query values and its fragment.
// A user name with no password is taken for a token. The URL need not be well formed:
// broken ones are those that end up in error messages.
func URL(s string) string { return maskURL(s, maskQuery) }

// CallbackURL is URL for an address that must be told from similar ones. It masks the query as Query does.
func CallbackURL(s string) string { return maskURL(s, Query) }

func maskURL(s string, maskQuery func(string) string) string {
	scheme := schemePrefix.FindString(s)
	rest := s[len(scheme):]
	user := ""
	if at := userinfoEnd(rest); at >= 0 {
		user = Mask + "@"
		if name, password, _ := strings.Cut(rest[:at], ":"); password != "" {
			user = name + ":" + user
		}
		rest = rest[at+1:]
	}
	rest = tokenInPath.ReplaceAllString(rest, "${1}"+Mask)
	rest, fragment, _ := strings.Cut(rest, "#")
	path, query, hasQuery := strings.Cut(rest, "?")
	masked := scheme + user + pathSegment.ReplaceAllStringFunc(path, maskToken)
	if hasQuery {
		masked += "?" + maskQuery(query)
	}
	if fragment != "" {
		masked += "#" + Mask
	}
	return masked
}

func maskQuery(query string) string {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Trim(value, "=") != "" {
			pairs[i] = name + "=" + Mask
		} else if pair != "" { // A lone word, padded as base64 or not, may itself be the token.
			pairs[i] = Mask
		}
	}
	return strings.Join(pairs, "&")
}

// Query masks only what looks like a credential in a query that hubd has received: a value
// with a telling name, a value that no person would have spelt, and a lone word.
func Query(query string) string {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		name, value, hasValue := strings.Cut(pair, "=")
		plainName, nameErr := url.QueryUnescape(name)
		plainValue, valueErr := url.QueryUnescape(value)
		switch {
		case !hasValue, nameErr != nil, valueErr != nil, looksRandom(plainName), strings.HasPrefix(value, "="):
			pairs[i] = maskQuery(pair)
		case Sensitive(plainName), secretParameter.MatchString(plainName), looksRandom(plainValue),
			urlsIn(plainValue) != plainValue:
			pairs[i] = name + "=" + Mask
		}
	}
	return strings.Join(pairs, "&")
}

var secretParameter = regexp.MustCompile(`(?i)^(key|code|hash|pw)$`)

// UUIDs masks every UUID in a text. An endpoint's id that is one is that endpoint's credential.
func UUIDs(s string) string { return uuid.ReplaceAllString(s, Mask) }

var (
	schemePrefix = regexp.MustCompile(`^\s*[a-zA-Z][a-zA-Z0-9+.-]*://`)
	// These services put a webhook's credential in the path.
	tokenInPath = regexp.MustCompile(
		`^(hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)[^?#]+`)
	// So do many others, at any host: another Bulkhub, Mattermost, Teams, Sumo Logic.
	pathSegment = regexp.MustCompile(`/[^/]{20,}`)
	uuid        = regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	longWord    = regexp.MustCompile(`[0-9a-zA-Z]{20,}`)
	hostAndPort = regexp.MustCompile(`^(\[[^\]]*\]|[^:]*)(:\d+)?$`)
)

// maskToken masks a segment of a path that no person would have spelt.
func maskToken(segment string) string {
	if looksRandom(segment) {
		return "/" + Mask
	}
	return segment
}

// looksRandom finds a UUID, or a long word of letters and digits. Names
// such as logs-production-2027.01.02 break into shorter words.
func looksRandom(text string) bool {
	mixed := func(word string) bool {
		return strings.ContainsAny(word, "0123456789") && strings.Trim(word, "0123456789") != ""
	}
	return uuid.MatchString(text) || slices.ContainsFunc(longWord.FindAllString(text, -1), mixed)
}

// userinfoEnd finds the @ that ends the userinfo in a URL less its scheme, or returns -1.
func userinfoEnd(s string) int {
	authority := s
	if i := strings.IndexAny(s, "/?#"); i >= 0 {
		authority = s[:i]
	}
	if at := strings.LastIndexByte(authority, '@'); hostAndPort.MatchString(authority[at+1:]) {
		return at
	}
	// A password with an unescaped /, ? or # cut the authority short.
	return strings.LastIndexByte(s, '@')
}

var secretName = regexp.MustCompile(`(?i)auth|cookie|token|secret|passw|credential|session|signature|hmac|jwt|` +
	`(api|access|license|private).?key|.[-_]key$|(^|[-_])(sig|pass|pwd)$`)

// Sensitive reports whether a header or a field of this name is likely to hold a secret.
func Sensitive(name string) bool { return secretName.MatchString(name) }

// Header returns a copy of h in which credentials are masked, also those inside URLs.
func Header(h http.Header) http.Header {
	out := h.Clone()
	for name, values := range out {
		for i, value := range values {
			if Sensitive(name) {
				values[i] = Mask
			} else {
				values[i] = urlsIn(value)
			}
		}
	}
	return out
}

var urlInText = regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9+.-]*://[^\s"<>]+`)

func urlsIn(s string) string {
	if !strings.Contains(s, "://") {
		return s
	}
	return urlInText.ReplaceAllStringFunc(s, URL)
}
