package topology

import (
	"strings"
	"unicode"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

// Tags are stored with events and sent in one header, so they are kept small.
const (
	maxTags  = 64
	maxTypes = 256
	maxName  = 256
)

const nameRule = "must be text of 1 to %d bytes, with no line break or other control character"

// CheckTopic returns why an event cannot have a type or a tag, or nil.
func CheckTopic(t schema.Topic) error {
	if !isName(t.Type) {
		return fault.New(fault.Invalid, "the type "+nameRule, maxName)
	}
	return checkTags(t.Tags)
}

// CheckFilter returns why a subscriber cannot ask for a type or a tag, or nil.
func CheckFilter(f schema.Filter) error {
	if len(f.Types) > maxTypes {
		return fault.New(fault.Invalid, "there may be at most %d types; one that ends in * stands for many", maxTypes)
	}
	for _, pattern := range f.Types {
		if !isName(pattern) {
			return fault.New(fault.Invalid, "the type "+nameRule, maxName)
		}
	}
	return checkTags(f.Tags)
}

func checkTags(tags []string) error {
	if len(tags) > maxTags {
		return fault.New(fault.Invalid, "there may be at most %d tags", maxTags)
	}
	for i, tag := range tags {
		if !isName(tag) {
			return fault.New(fault.Invalid, "tag %d "+nameRule, i+1, maxName)
		}
	}
	return nil
}

func isName(s string) bool {
	return s != "" && len(s) <= maxName && !strings.ContainsFunc(s, unicode.IsControl)
}
