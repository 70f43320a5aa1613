package otlp

import (
	"hash/maphash"
	"strconv"
	"strings"
	"unicode"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// attributeWriter writes attributes so that an index with no template takes every record, whatever came before it.
//
// Such an index fixes the type of a field when it first sees it, and reads a dot in a name as an object. It would then
// refuse code.function.name after code.function, and "n/a" after 200. So the attributes become one flat object. Each
// value is a string, and each dot in a name is field.FlatDot, which paths still find as a dot.
type attributeWriter struct {
	name []byte              // of the attribute that is being written, after those of the maps around it
	seen map[uint64]struct{} // the hashes of the names in the present object

	nameBytes int // written for the present request
}

// isOverLimit reports whether attributes were left out because their names, each of which repeats the names of the
// maps around it, have passed maxNameBytes. The request must then be refused.
func (w *attributeWriter) isOverLimit() bool { return w.nameBytes > maxNameBytes }

const maxNameBytes = 64 << 20

var nameSeed = maphash.MakeSeed()

// maxSeenKept is the most names for which the set is cleared and used again. Clearing a large set is slow.
const maxSeenKept = 256

func (w *attributeWriter) appendObject(dst []byte, attributes pcommon.Map) []byte {
	if w.seen == nil || len(w.seen) > maxSeenKept {
		w.seen = map[uint64]struct{}{}
	}
	clear(w.seen)
	w.name = w.name[:0]
	dst = append(dst, '{')
	dst = w.appendMembers(dst, attributes)
	return append(dst, '}')
}

func (w *attributeWriter) appendMembers(dst []byte, attributes pcommon.Map) []byte {
	prefix := len(w.name)
	for key, value := range attributes.All() {
		w.name = appendFlatName(w.name[:prefix], key)
		if value.Type() == pcommon.ValueTypeMap && value.Map().Len() > 0 {
			w.name = append(w.name, field.FlatDot)
			dst = w.appendMembers(dst, value.Map())
			continue
		}
		w.nameBytes += len(w.name)
		if w.isOverLimit() {
			break
		}
		if len(w.seen) > 0 {
			dst = append(dst, ',')
		}
		w.makeNameUnique()
		dst = appendQuoted(dst, w.name)
		dst = append(dst, ':')
		dst = appendAttribute(dst, value)
	}
	return dst
}

func appendFlatName(dst []byte, key string) []byte {
	if strings.TrimFunc(key, func(r rune) bool { return r <= ' ' || unicode.IsSpace(r) }) == "" {
		return append(dst, '_') // An index refuses a blank name.
	}
	start := len(dst)
	dst = append(dst, strings.ToValidUTF8(key, "\uFFFD")...)
	for i := start; i < len(dst); i++ {
		if dst[i] == '.' {
			dst[i] = field.FlatDot
		}
	}
	return dst
}

// makeNameUnique adds a number to a name that the object already has, since an index refuses a repeated one.
func (w *attributeWriter) makeNameUnique() {
	for count := len(w.seen); ; {
		w.seen[maphash.Bytes(nameSeed, w.name)] = struct{}{}
		if len(w.seen) > count {
			return
		}
		w.name = append(w.name, field.FlatDot)
		w.name = strconv.AppendInt(w.name, int64(count+1), 10)
	}
}

// appendAttribute writes a string, or an array of strings, which has the same type in an index.
func appendAttribute(dst []byte, value pcommon.Value) []byte {
	switch value.Type() {
	case pcommon.ValueTypeEmpty:
		return append(dst, "null"...)
	case pcommon.ValueTypeSlice:
		return appendArray(dst, value.Slice(), appendAsString)
	}
	return appendAsString(dst, value)
}
