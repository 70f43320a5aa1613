package otlp

import (
	"encoding/base64"
	"math"
	"regexp"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// appendAsString writes any value as a JSON string. A map or an array becomes its JSON text.
func appendAsString(dst []byte, value pcommon.Value) []byte {
	switch value.Type() {
	case pcommon.ValueTypeStr:
		return appendText(dst, value.Str())
	case pcommon.ValueTypeEmpty:
		return append(dst, `""`...)
	case pcommon.ValueTypeMap, pcommon.ValueTypeSlice:
		return appendQuoted(dst, appendJSON(nil, value))
	}
	dst = append(dst, '"')
	dst = appendScalar(dst, value)
	return append(dst, '"')
}

// appendScalar writes a number, a boolean or bytes as text that needs no escapes.
func appendScalar(dst []byte, value pcommon.Value) []byte {
	switch value.Type() {
	case pcommon.ValueTypeInt:
		return strconv.AppendInt(dst, value.Int(), 10)
	case pcommon.ValueTypeBool:
		return strconv.AppendBool(dst, value.Bool())
	case pcommon.ValueTypeBytes:
		return base64.StdEncoding.AppendEncode(dst, value.Bytes().AsRaw())
	}
	format := byte('f')
	if size := math.Abs(value.Double()); size >= 1e21 || size < 1e-6 {
		format = 'g'
	}
	return strconv.AppendFloat(dst, value.Double(), format, -1, 64)
}

// appendJSON writes a value as JSON with its own types. Bytes, and the numbers that JSON lacks, become strings.
func appendJSON(dst []byte, value pcommon.Value) []byte {
	switch value.Type() {
	case pcommon.ValueTypeEmpty:
		return append(dst, "null"...)
	case pcommon.ValueTypeStr:
		return appendQuoted(dst, value.Str())
	case pcommon.ValueTypeInt, pcommon.ValueTypeBool:
		return appendScalar(dst, value)
	case pcommon.ValueTypeSlice:
		return appendArray(dst, value.Slice(), appendJSON)
	case pcommon.ValueTypeMap:
		return appendMap(dst, value.Map())
	case pcommon.ValueTypeDouble:
		if number := value.Double(); !math.IsNaN(number) && !math.IsInf(number, 0) {
			return appendScalar(dst, value)
		}
	}
	return appendAsString(dst, value)
}

func appendArray(dst []byte, array pcommon.Slice, appendElement func([]byte, pcommon.Value) []byte) []byte {
	dst = append(dst, '[')
	for i, value := range array.All() {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendElement(dst, value)
	}
	return append(dst, ']')
}

func appendMap(dst []byte, members pcommon.Map) []byte {
	dst = append(dst, '{')
	empty := len(dst)
	for key, value := range members.All() {
		if len(dst) > empty {
			dst = append(dst, ',')
		}
		dst = appendQuoted(dst, key)
		dst = append(dst, ':')
		dst = appendJSON(dst, value)
	}
	return append(dst, '}')
}

// appendText writes a string that an index will not take for a date. If the first value of a field looked like one,
// the index would refuse all later text there, so such a string gets a space at its end.
func appendText(dst []byte, text string) []byte {
	if looksLikeDate(text) {
		text += " "
	}
	return appendQuoted(dst, text)
}

// detectedDate matches what the default dynamic_date_formats do: strict_date_optional_time, and yyyy/MM/dd with or
// without a time.
var detectedDate = regexp.MustCompile(`^(?:-?\d{4}|[+-]\d{5,10})(?:` +
	`-[01]\d(?:-[0-3]\d)?|(?:-\d\d){0,2}T(?:\d\d\S*)?|/\d\d/\d\d(?: \d\d:\d\d:\d\d)?)$`)

func looksLikeDate(text string) bool {
	// Both a year and a year with a sign have digits in these places. Most text fails here, at little cost.
	return len(text) > 4 && isDigit(text[1]) && isDigit(text[2]) && isDigit(text[3]) && detectedDate.MatchString(text)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func appendQuoted[Text string | []byte](dst []byte, text Text) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // Bytes that are not UTF-8 become U+FFFD.
	return dst
}
