package handlersink

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	// maxQuery is more than most servers take, and bounds the work.
	maxQuery      = 64 << 10
	maxQueryDepth = 32
)

var errLongQuery = fmt.Errorf(
	"the event does not fit a query, which may be %d KiB long and nest %d deep; use method: POST",
	maxQuery>>10, maxQueryDepth)

// queryOf spells a compact JSON object as /publish reads a query: a[b] for a
// member, and a repeated name for an array of plain values.
func queryOf(object []byte) (string, error) {
	if object[0] != '{' {
		return "", errors.New("only a JSON object has fields to send as a query; use method: POST")
	}
	var query strings.Builder
	if len(object) > 4*maxQuery || !appendField(&query, "", gjson.ParseBytes(object), 0) {
		return "", errLongQuery
	}
	return query.String(), nil
}

// appendField reports whether the query is still within its limits. name is escaped.
func appendField(query *strings.Builder, name string, v gjson.Result, depth int) (fits bool) {
	fits = depth <= maxQueryDepth && len(name) <= maxQuery
	if !fits {
		return false
	}
	if v.Type != gjson.JSON {
		text := v.Raw // A number keeps its spelling.
		if v.Type == gjson.String || v.Type == gjson.Null {
			text = v.Str
		}
		if query.Len() > 0 {
			query.WriteByte('&')
		}
		query.WriteString(name + "=" + escape(text))
		return query.Len() <= maxQuery
	}
	v.ForEach(func(key, member gjson.Result) bool {
		inner := name
		switch {
		case depth == 0:
			inner = escape(key.Str)
		case v.IsObject() || member.Type == gjson.JSON: // An element's key is its index.
			inner += "%5B" + escape(key.String()) + "%5D"
		}
		fits = appendField(query, inner, member, depth+1)
		return fits
	})
	return fits
}

// escape writes a space as %20, which every server reads as one.
func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
