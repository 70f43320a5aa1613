package elasticsink

import (
	"bytes"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
)

// readCompact is a quicker read for a whole reply that has no white space between its items. Only an
// item that is no plain success, and differs from the last such item, goes through the JSON decoder.
// If it returns false, a new replyReader must read the reply, and will say what is wrong with it.
func (r *replyReader) readCompact(reply []byte) bool {
	rest, reportsErrors, ok := openCompact(reply)
	if !ok {
		return false
	}
	r.reportsErrors = reportsErrors
	r.decoder = new(jsontext.Decoder)
	r.indices = make([]string, 0, r.sent)
	for ; r.seen < r.sent; r.seen++ {
		if r.seen > 0 && !skip(&rest, ",") {
			return false
		}
		if plain := leadingSuccess(rest); plain.status == http.StatusCreated {
			r.addIndex(plain.index)
			rest = rest[plain.length:]
			continue
		}
		text := r.leadingItem(rest)
		if text == nil || r.addItem(text) != nil {
			return false
		}
		rest = rest[len(text):]
	}
	return isCompactEnd(rest) && r.checkComplete() == nil
}

// leadingItem returns the object that text starts with, or nil if there is none or its strings may need shortening.
func (r *replyReader) leadingItem(text []byte) []byte {
	if len(r.lastText) > 0 && bytes.HasPrefix(text, r.lastText) {
		return r.lastText
	}
	if !bytes.HasPrefix(text, []byte("{")) {
		return nil
	}
	r.decoder.Reset(bytes.NewBuffer(text[:min(len(text), longestString)]), lenient)
	item, err := r.decoder.ReadValue()
	if err != nil {
		return nil
	}
	return text[:len(item)]
}
