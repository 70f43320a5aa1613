package elasticsink

import (
	"bytes"
	"net/http"
	"regexp"
	"unicode/utf8"
)

var compactOpening = regexp.MustCompile(
	`^\{(?:"took":(?:0|[1-9]\d*),)?"errors":(true|false),(?:"took":(?:0|[1-9]\d*),)?"items":\[`)

// openCompact takes what precedes the first item off a reply, if that is written as servers write it.
func openCompact(reply []byte) (items []byte, reportsErrors, ok bool) {
	opening := compactOpening.FindSubmatch(reply[:min(len(reply), 128)])
	if opening == nil {
		return nil, false, false
	}
	return reply[len(opening[0]):], string(opening[1]) == "true", true
}

// isCompactEnd reports whether text is all that such a reply has after its last item.
func isCompactEnd(text []byte) bool { return string(bytes.TrimRight(text, "\r\n")) == "]}" }

// allSucceeded recognises the usual reply without decoding it: filtered, and with no failure.
func allSucceeded(reply []byte, sent int) bool {
	rest, reportsErrors, ok := openCompact(reply)
	if !ok || reportsErrors {
		return false
	}
	var last []byte
	for i := range sent {
		if i > 0 {
			if len(rest) == 0 || rest[0] != ',' {
				return false
			}
			rest = rest[1:]
		}
		if last == nil || !bytes.HasPrefix(rest, last) {
			length := leadingSuccess(rest).length
			if length == 0 {
				return false
			}
			last = rest[:length]
		}
		rest = rest[len(last):]
	}
	return isCompactEnd(rest)
}

// success is an item such as {"create":{"_index":"logs","_id":"a","result":"created","status":201}}.
type success struct {
	length int // of its text
	status int
	index  []byte
}

// leadingSuccess returns the item that text starts with. Its length is 0 if it is not a plain success.
func leadingSuccess(text []byte) success {
	rest := text
	switch {
	case skip(&rest, `{"create":{`), skip(&rest, `{"index":{`), skip(&rest, `{"update":{`), skip(&rest, `{"delete":{`):
	default:
		return success{}
	}
	index := skipMember(&rest, `"_index":"`)
	skipMember(&rest, `"_id":"`)
	skipMember(&rest, `"result":"`)
	switch {
	case skip(&rest, `"status":201}}`):
		return success{len(text) - len(rest), http.StatusCreated, index}
	case skip(&rest, `"status":200}}`):
		return success{len(text) - len(rest), http.StatusOK, index}
	}
	return success{}
}

// skipMember takes a member and its comma off text, if the member opens as given and its
// value is a plain string. It returns that string.
func skipMember(text *[]byte, opening string) []byte {
	rest := *text
	if !skip(&rest, opening) {
		return nil
	}
	value := rest[:plainLength(rest)]
	rest = rest[len(value):]
	if !skip(&rest, `",`) {
		return nil
	}
	*text = rest
	return value
}

// skip takes a prefix off text, and reports whether it was there.
func skip(text *[]byte, prefix string) bool {
	if len(*text) < len(prefix) || string((*text)[:len(prefix)]) != prefix {
		return false
	}
	*text = (*text)[len(prefix):]
	return true
}

// plainLength returns how many of the first bytes need no escape or check in a JSON string.
func plainLength(text []byte) int {
	for i, c := range text {
		if !plainInString[c] {
			return i
		}
	}
	return len(text)
}

// plainInString holds the ASCII characters that stand for themselves in a JSON string.
var plainInString = func() (table [256]bool) {
	for c := range table {
		table[c] = c >= ' ' && c < utf8.RuneSelf && c != '"' && c != '\\'
	}
	return table
}()
