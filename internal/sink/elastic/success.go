package elasticsink

import (
	"bytes"
	"net/http"
	"regexp"
	"unicode/utf8"
)

var successOpening = regexp.MustCompile(`^\{("took":(0|[1-9]\d*),)?"errors":false,("took":(0|[1-9]\d*),)?"items":\[`)

// allSucceeded recognises the usual reply without decoding it: filtered, and with no failure.
func allSucceeded(reply []byte, sent int) bool {
	opening := successOpening.Find(reply[:min(len(reply), 128)])
	if opening == nil {
		return false
	}
	rest := reply[len(opening):]
	var last []byte
	for i := range sent {
		if i > 0 {
			if len(rest) == 0 || rest[0] != ',' {
				return false
			}
			rest = rest[1:]
		}
		if last == nil || !bytes.HasPrefix(rest, last) {
			length, _ := leadingSuccess(rest)
			if length == 0 {
				return false
			}
			last = rest[:length]
		}
		rest = rest[len(last):]
	}
	return string(bytes.TrimRight(rest, "\r\n")) == "]}"
}

// leadingSuccess returns the length and status of the item that text starts with, if that is a success such as
// {"create":{"_id":"a","status":201}}. Otherwise the length is 0.
func leadingSuccess(text []byte) (length, status int) {
	rest := text
	switch {
	case skip(&rest, `{"create":{`), skip(&rest, `{"index":{`), skip(&rest, `{"update":{`), skip(&rest, `{"delete":{`):
	default:
		return 0, 0
	}
	if skip(&rest, `"_id":"`) {
		rest = rest[plainLength(rest):]
		if !skip(&rest, `",`) {
			return 0, 0
		}
	}
	switch {
	case skip(&rest, `"status":201}}`):
		return len(text) - len(rest), http.StatusCreated
	case skip(&rest, `"status":200}}`):
		return len(text) - len(rest), http.StatusOK
	}
	return 0, 0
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
