package registration

import (
	"maps"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/topology"
)

// checkNotMasked refuses a replacement that repeats a masked value of the old
// subscription, which would overwrite the secret with its mask. old may be nil.
func checkNotMasked(replacement, old *topology.Record) error {
	if old == nil || old.Handler == nil {
		return nil
	}
	stored := textsIn(gjson.ParseBytes(old.Handler.Config))
	masked := textsIn(gjson.ParseBytes(redact.JSON(old.Handler.Config)))
	for key, value := range gjson.ParseBytes(replacement.Handler.Config).Map() {
		for text := range textsIn(value) {
			if masked[text] && !stored[text] {
				return fault.New(fault.Invalid,
					"handler.config.%.80s is masked with %s, as it was shown; send its real value", key, redact.Mask)
			}
		}
	}
	return nil
}

// textsIn returns the set of the strings in a JSON value, at any depth.
func textsIn(value gjson.Result) map[string]bool {
	texts := map[string]bool{}
	if value.Type == gjson.String {
		texts[value.Str] = true
	}
	if value.Type == gjson.JSON {
		for _, member := range value.ForEach {
			maps.Copy(texts, textsIn(member))
		}
	}
	return texts
}
