package inbox

import (
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
)

// view is how a caller wants records shown.
type view struct {
	masked  bool
	preview int // the most bytes of a body, or 0 for all
	// gate, if set, knows the tokens that the caller must not learn.
	gate *auth.Gate
}

// viewFor masks credentials for the dashboard, whatever it asks for, and hubd's own tokens for a named token.
func viewFor(w http.ResponseWriter, r *http.Request) view {
	v := view{masked: auth.FromDashboard(r)}
	if !server.CallerOf(w).IsAdmin() {
		v.gate = server.GateOf(w)
	}
	return v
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
	if v.gate != nil && slices.ContainsFunc(header["Authorization"], v.gate.HoldsToken) {
		header = header.Clone()
		header.Set("Authorization", redact.Mask)
	}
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
