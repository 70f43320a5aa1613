package schema

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

var bracketStep = regexp.MustCompile(`\.?\[(?:(\d+)|'([^']*)'|"([^"]*)")\]`)

// dottedPath rewrites a path as JSONPath or jq spells it, $.users[0]['id'], to
// users.0.id. Left as it was it would match nothing, and order would be lost unnoticed.
func dottedPath(path string) string {
	path = bracketStep.ReplaceAllStringFunc(path, func(step string) string {
		return "." + gjson.Escape(strings.Join(bracketStep.FindStringSubmatch(step)[1:], ""))
	})
	if rest, ok := strings.CutPrefix(path, "$."); ok {
		return rest
	}
	return strings.TrimPrefix(path, ".")
}
