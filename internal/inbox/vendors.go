package inbox

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// source is where a request holds a value: in a header, or else in a field of its event.
type source struct {
	header string
	path   field.Path
}

// sources are tried in order, and the first value counts.
type sources []source

// parseSources reads "header:NAME" and paths, which the configuration's schema has checked.
func parseSources(texts ...string) (parsed sources) {
	for _, text := range texts {
		if name, isHeader := strings.CutPrefix(text, "header:"); isHeader {
			parsed = append(parsed, source{header: name})
		} else if path, err := field.Parse(text); err == nil {
			parsed = append(parsed, source{path: path})
		}
	}
	return parsed
}

func (all sources) needEvent() bool {
	return slices.ContainsFunc(all, func(s source) bool { return s.header == "" })
}

// value returns "" if there is none. An object or an array is none.
func (all sources) value(header http.Header, event []byte) string {
	for _, s := range all {
		text := header.Get(s.header)
		if s.header == "" {
			if v := s.path.Get(event); v.Kind() != field.Object && v.Kind() != field.Array {
				text = string(v.Text())
			}
		}
		if text != "" {
			return text
		}
	}
	return ""
}

// labels says where a sender's requests name their kind of event, and the delivery that a redelivery repeats.
type labels struct{ event, id sources }

// vendorLabels are the defaults, by scheme.
var vendorLabels = map[string]labels{
	"github": {parseSources("header:X-GitHub-Event"), parseSources("header:X-GitHub-Delivery")},
	"gitlab": {parseSources("header:X-Gitlab-Event"), parseSources("header:Idempotency-Key")},
	"shopify": {
		parseSources("header:X-Shopify-Topic"),
		parseSources("header:X-Shopify-Event-Id", "header:X-Shopify-Webhook-Id"),
	},
	"slack":    {parseSources("event.type"), parseSources("event_id")},
	"standard": {parseSources("type"), parseSources("header:Webhook-Id", "header:Svix-Id")},
	"stripe":   {parseSources("type"), parseSources("id")},
	"twilio":   {id: parseSources("header:I-Twilio-Idempotency-Token")},
}

func labelsOf(s *schema.Sender) (l labels) {
	if s.Verify != nil {
		l = vendorLabels[s.Verify.Scheme]
	}
	if s.Publish != nil && s.Publish.EventFrom != "" {
		l.event = parseSources(s.Publish.EventFrom)
	}
	if s.Publish != nil && s.Publish.IDFrom != "" {
		l.id = parseSources(s.Publish.IDFrom)
	}
	return l
}

// idsOf returns the source of a request's id, which is the same for a redelivery if the request names its delivery.
func (in *inbox) idsOf(r *http.Request, s *schema.Sender, request *queue.Item) (ingest.IDs, error) {
	l := labelsOf(s)
	var event []byte
	if l.id.needEvent() {
		decoded, err := in.eventsOf(s, request)
		if err != nil && !cannotBeEvent(err) {
			return ingest.IDs{}, err
		}
		defer decoded.release()
		event = decoded.json
	}
	delivery := l.id.value(r.Header, event)
	if delivery == "" {
		return ingest.RequestIDs(r, request.Data), nil
	}
	// Headers are seldom signed, so the content goes in too: a repeated name cannot hide another event.
	content := request.Data
	if len(content) == 0 {
		content = []byte(request.Meta.Query)
	}
	kind := l.event.value(r.Header, nil)
	return ingest.DerivedIDs(fmt.Appendf(nil, "inbox %q %q %q ", request.Meta.Sender, delivery, kind), content), nil
}
