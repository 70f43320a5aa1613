package routing

import (
	"strings"
	"unicode"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

// Tags are stored with events and sent in one header, so they are kept small.
const (
	maxTags = 64
	maxName = 256
)

// CheckTopic returns why a type or a tag cannot be used, or nil.
func CheckTopic(t schema.Topic) error {
	const rule = "must be text of 1 to %d bytes, with no line break or other control character"
	if !isName(t.Type) {
		return fault.New(fault.Invalid, "the type "+rule, maxName)
	}
	if len(t.Tags) > maxTags {
		return fault.New(fault.Invalid, "there may be at most %d tags", maxTags)
	}
	for i, tag := range t.Tags {
		if !isName(tag) {
			return fault.New(fault.Invalid, "tag %d "+rule, i+1, maxName)
		}
	}
	return nil
}

func isName(s string) bool {
	return s != "" && len(s) <= maxName && !strings.ContainsFunc(s, unicode.IsControl)
}
