package redact

import (
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Masker hides known secrets in text that others wrote, such as a reply that
// echoes the request. A nil Masker knows none, and masks URLs only.
type Masker struct{ forms []string }

// shortSecret is the length below which a secret is masked only as a whole
// word. Otherwise a password of "e" would leave no message readable.
const shortSecret = 6

// New returns a Masker for the secrets as they are, escaped for a URL, JSON or
// HTML, and inside base64, as in Basic credentials. Of a secret such as
// "Bearer abc", the part after the scheme is also masked alone.
func New(secrets ...string) *Masker {
	m := new(Masker)
	for _, s := range secrets {
		m.add(s)
		if scheme, token, ok := strings.Cut(s, " "); ok && slices.Contains(authSchemes, strings.ToLower(scheme)) {
			m.add(token)
			if pair, err := base64.StdEncoding.DecodeString(token); err == nil {
				_, password, _ := strings.Cut(string(pair), ":")
				m.add(password)
			}
		}
	}
	slices.Sort(m.forms)
	m.forms = slices.Compact(m.forms)
	return m
}

var authSchemes = []string{"basic", "bearer", "apikey", "token", "splunk"}

func (m *Masker) add(s string) {
	if s == "" {
		return
	}
	asJSON, _ := json.Marshal(s) // A string always encodes.
	unquote := func(q string) string { return q[1 : len(q)-1] }
	quoted := unquote(strconv.Quote(s))
	m.forms = append(m.forms, s, url.QueryEscape(s), url.PathEscape(s), url.User(s).String(),
		html.EscapeString(s), unquote(string(asJSON)), quoted, strings.ReplaceAll(quoted, "/", `\/`))
	// What precedes a secret shifts its base64 in one of three ways. Only the
	// characters that depend on the secret alone can be searched for.
	for shift := range 3 {
		text := base64.RawStdEncoding.EncodeToString(append(make([]byte, shift), s...))
		if from, to := (shift*8+5)/6, (shift+len(s))*8/6; to-from >= shortSecret {
			m.forms = append(m.forms, text[from:to])
		}
	}
}

// Text masks the secrets in s, and every URL in it as URL does.
func (m *Masker) Text(s string) string {
	if m == nil {
		return urlsIn(s)
	}
	// Marking before replacing leaves nothing of secrets that overlap.
	hidden := make([]bool, len(s))
	for _, form := range m.forms {
		markSecret(hidden, s, form)
	}
	var b strings.Builder
	for i, hide := range hidden {
		if !hide {
			b.WriteByte(s[i])
		} else if i == 0 || !hidden[i-1] {
			b.WriteString(Mask)
		}
	}
	return urlsIn(b.String())
}

// markSecret sets hidden for each byte of s that is part of an occurrence of secret.
func markSecret(hidden []bool, s, secret string) {
	for from := 0; ; from++ {
		offset := strings.Index(s[from:], secret)
		if offset < 0 {
			return
		}
		from += offset
		end := from + len(secret)
		if len(secret) < shortSecret && (inWord(s, from-1) || inWord(s, end)) {
			continue
		}
		for i := from; i < end; i++ {
			hidden[i] = true
		}
	}
}

func inWord(s string, i int) bool {
	if i < 0 || i >= len(s) {
		return false
	}
	c := s[i]
	return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
