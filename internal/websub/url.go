package websub

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/glob"
)

var (
	percentEscape = regexp.MustCompile(`%[0-9a-fA-F]{2}|%`)
	unreserved    = regexp.MustCompile(`^[A-Za-z0-9._~-]$`)
	urlParts      = regexp.MustCompile(`(?s)^((?i)https?://)([^/?#]*@)?([^/?#]*)(.*)$`)
)

// escape percent-encodes what could not stand in a request line or a Link header.
func escape(s string) string {
	var out strings.Builder
	for _, c := range []byte(s) {
		if c <= ' ' || c > '~' || c == '<' || c == '>' || c == '"' {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

// canonical gives all spellings of one URL or name the same text.
func canonical(s string) string {
	escapes := func(s string) string { return percentEscape.ReplaceAllStringFunc(s, canonicalEscape) }
	s = escapes(escape(s))
	if part := urlParts.FindStringSubmatch(s); part != nil {
		s = strings.ToLower(part[1]) + part[2] + escapes(strings.ToLower(part[3])) + part[4]
	}
	return s
}

func canonicalEscape(e string) string {
	c, err := url.PathUnescape(e)
	switch {
	case err != nil:
		return "%25"
	case unreserved.MatchString(c):
		return c
	}
	return strings.ToUpper(e)
}

func isURL(s string) bool { return urlParts.MatchString(s) }

// wildHost reports whether a URL has a * before its path.
func wildHost(s string) bool {
	origin, _ := glob.CutOrigin(s)
	return strings.Contains(origin, "*")
}

// hostOf returns what the limits for one host count by.
func hostOf(rawURL string) string {
	u, err := url.Parse(canonical(rawURL))
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(u.Hostname(), ".")
}

// idOf names a subscription by its topic and callback, or a topic by itself.
func idOf(urls ...string) string {
	sum := sha256.New()
	for _, u := range urls {
		sum.Write([]byte(canonical(u) + "\n"))
	}
	return hex.EncodeToString(sum.Sum(nil)[:12])
}

// checkText checks a URL or a name. No message quotes a value, since a URL may hold a credential.
func checkText(param, value string) error {
	switch {
	case value == "":
		return fault.New(fault.Invalid, "%s is missing", param)
	case len(value) > maxURL || len(canonical(value)) > maxURL:
		return fault.New(fault.Invalid, "%s is longer than %d bytes", param, maxURL)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return fault.New(fault.Invalid, "%s must be UTF-8, with no line break or other control character", param)
	}
	return nil
}

func parseURL(param, value string) (*url.URL, error) {
	if err := checkText(param, value); err != nil {
		return nil, err
	}
	u, err := url.Parse(value)
	if err != nil || !isURL(value) || u.Hostname() == "" {
		return nil, fault.New(fault.Invalid, "%s must be an http or https URL", param)
	}
	return u, nil
}

// parseTopic returns the canonical form of a URL or a name.
func parseTopic(param, value string) (string, error) {
	if err := checkText(param, value); err != nil {
		return "", err
	}
	topic := canonical(value)
	if !isURL(topic) {
		return topic, nil
	}
	u, err := parseURL(param, topic)
	if err != nil {
		return "", err
	}
	// It would match a listed folder, and the server would leave that folder.
	segments := strings.FieldsFunc(u.Path, func(r rune) bool { return r == '/' || r == '\\' || r == ';' })
	if slices.Contains(segments, "..") {
		return "", fault.New(fault.Invalid, "%s may not have .. in its path", param)
	}
	return topic, nil
}
