package redact

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// JSON masks a configuration for display: fields with a Sensitive name, the
// values of "headers" (a map or a list of "Name: value") and URLs. The rest,
// a script included, keeps its order and spelling. Invalid JSON is masked whole.
func JSON(raw json.RawMessage) json.RawMessage {
	if len(raw) == 0 {
		return raw
	}
	if !json.Valid(raw) {
		return appendString(nil, Mask)
	}
	return appendMasked(nil, gjson.ParseBytes(raw), "", false)
}

// appendMasked appends v, the value of the field name or an element of it.
func appendMasked(dst []byte, v gjson.Result, name string, inHeaders bool) []byte {
	isHeaders := strings.EqualFold(name, "headers")
	switch {
	case v.IsObject(), v.IsArray():
		return appendMembers(dst, v, name, inHeaders)
	case v.Type == gjson.Null, v.Raw == `""`:
	case inHeaders:
		return appendString(dst, Mask)
	case isHeaders:
		if header, _, ok := strings.Cut(v.Str, ":"); ok {
			return appendString(dst, header+": "+Mask)
		}
		return appendString(dst, Mask)
	case schemePrefix.MatchString(v.Str) && (!Sensitive(name) || strings.HasSuffix(name, "url")):
		return appendString(dst, URL(v.Str))
	case Sensitive(name):
		return appendString(dst, Mask)
	}
	return append(dst, v.Raw...)
}

// appendMembers is appendMasked for an object or an array.
func appendMembers(dst []byte, v gjson.Result, name string, inHeaders bool) []byte {
	brackets := "[]"
	if v.IsObject() {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	first := len(dst)
	for key, member := range v.ForEach {
		if len(dst) > first {
			dst = append(dst, ',')
		}
		if v.IsObject() {
			dst = append(dst, key.Raw+":"...)
			dst = appendMasked(dst, member, key.Str, inHeaders || strings.EqualFold(name, "headers"))
		} else {
			dst = appendMasked(dst, member, name, inHeaders)
		}
	}
	return append(dst, brackets[1])
}

func appendString(dst []byte, s string) []byte {
	text, _ := json.Marshal(s) // A string always encodes.
	return append(dst, text...)
}
