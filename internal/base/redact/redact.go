// Package redact masks secrets in whatever is logged, stored as a reason or shown.
package redact

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Mask stands where a secret was.
const Mask = "***"

// URL masks a URL's password, tokens in its path, its query values and its fragment.
// A user name with no password is taken for a token. The URL need not be well formed:
// broken ones are those that end up in error messages.
func URL(s string) string {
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

// maskToken masks a segment of a path that no person would have spelt. Names
// such as logs-production-2027.01.02 break into shorter words.
func maskToken(segment string) string {
	random := func(word string) bool {
		return strings.ContainsAny(word, "0123456789") && strings.Trim(word, "0123456789") != ""
	}
	if uuid.MatchString(segment) || slices.ContainsFunc(longWord.FindAllString(segment, -1), random) {
		return "/" + Mask
	}
	return segment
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
