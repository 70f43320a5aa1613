package inbox

import (
	"net/http"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
)

// view is how a caller wants records shown.
type view struct {
	masked  bool
	preview int // the most bytes of a body, or 0 for all
}

func (v view) ofEach(records []store.Record) []ctl.Record {
	shown := make([]ctl.Record, len(records))
	for i := range records {
		shown[i] = v.of(&records[i])
	}
	return shown
}

func (v view) of(r *store.Record) ctl.Record {
	header, query := http.Header(r.Meta.Header), r.Meta.Query
	if v.masked {
		header, query = redact.Header(header), redact.Query(query)
	}
	shown := ctl.Record{
		ID: r.Number, Sender: r.Meta.Sender, Method: r.Meta.Method, Path: r.Meta.Path, Query: query,
		Headers: header, Referrer: header.Get("Referer"), Timestamp: r.Arrived(), Size: len(r.Data),
		Verified: r.Meta.Verified, ClaimedUntil: r.ClaimedUntil, Deleted: r.Deleted,
	}
	end, isText := len(r.Data), utf8.Valid(r.Data)
	if 0 < v.preview && v.preview < end {
		end = v.preview
		for isText && !utf8.RuneStart(r.Data[end]) {
			end--
		}
	}
	if isText {
		shown.Text = new(string(r.Data[:end]))
	} else {
		shown.Binary = r.Data[:end]
	}
	return shown
}
