package schema

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// finishAuth applies the rules for named tokens. No message quotes a token.
func (d *decoder) finishAuth(auth *Auth) {
	firstUse := map[string]string{auth.PublishToken: "auth.publish_token", auth.AdminToken: "auth.admin_token"}
	for i, token := range auth.Tokens {
		key := item("auth.tokens", i)
		d.checkToken(token.Token, key+".token", firstUse)
		if d.lines[key+".ids"] > 0 && len(token.IDs) == 0 {
			d.relate(key, []string{"ids"}, "is empty, which would allow every name; list patterns, or remove the key")
		}
		for j, pattern := range token.IDs {
			d.checkIDPattern(pattern, token.Can, item(key+".ids", j))
		}
	}
}

func (d *decoder) checkToken(token, key string, firstUse map[string]string) {
	if token == "" || d.unknown[key] {
		return
	}
	first, repeated := firstUse[token]
	switch {
	case token != strings.TrimSpace(token) || !httpguts.ValidHeaderFieldValue(token):
		d.report(key, "cannot be sent in a header: it starts or ends with white space, or holds a control character")
	case repeated:
		d.report(key, "is the same as %s on line %d; give each entry its own, such as from `openssl rand -hex 24`",
			first, d.lines.of(first))
	default:
		firstUse[token] = key
	}
}

var (
	// foreignSyntax is what lists, regular expressions and shell patterns are written with.
	foreignSyntax = regexp.MustCompile(`[\s,?\[\]{}()^$|\\%]`)
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9_*-][A-Za-z0-9_.*-]*$`)
)

func (d *decoder) checkIDPattern(pattern string, rights []string, key string) {
	if pattern == "" || d.unknown[key] {
		return
	}
	// Topics and event types may hold characters that the names of queues and senders cannot.
	publishes := slices.Contains(rights, "publish")
	namesOnly := !publishes && !slices.Contains(rights, "register")
	isTopic := publishes && strings.Contains(pattern, "://") && !strings.ContainsAny(pattern, " \t\r\n")
	switch {
	case isTopic:
	case foreignSyntax.MatchString(pattern):
		d.report(key, "cannot match: * is the only wildcard, and each pattern is an item of its own, "+
			`as in ["team-a-*", shared]`)
	case namesOnly && !namePattern.MatchString(pattern):
		d.report(key, "cannot match: a name holds only letters, digits, -, _ and ., and does not start with a dot")
	}
}
