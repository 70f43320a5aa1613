package inbox

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
	"github.com/bulkhub/bulkhub/internal/selection"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
)

func (in *inbox) apiRoutes() []server.Route {
	return []server.Route{
		{Pattern: "GET /api/inbox", Access: server.Inbox, Handle: answer(in.list)},
		{Pattern: "GET /api/inbox/summary", Access: server.Inbox, Handle: answer(in.summary)},
		{Pattern: "GET /api/inbox/{id}", Access: server.Inbox, Handle: answer(in.show)},
		{Pattern: "DELETE /api/inbox/{id}", Access: server.Inbox, Handle: in.deleteOne},
		{Pattern: "POST /api/inbox/{id}/renew", Access: server.Inbox, Handle: answer(in.renew)},
		{Pattern: "POST /api/inbox/claim", Access: server.Inbox, Handle: answer(in.claim)},
		{Pattern: "POST /api/inbox/delete", Access: server.Inbox, Handle: in.deleteSelected},
		{Pattern: "POST /api/inbox/replay", Access: server.Control, Handle: in.replaySelected},
	}
}

type handler = func(http.ResponseWriter, *http.Request) error

// answer returns a handler that replies with what a function returns.
func answer[T any](get func(http.ResponseWriter, *http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := get(w, r)
		return server.Reply(w, value, err)
	}
}

// The query parameters that each route takes. The summary takes those of the list, so that one query serves both.
var (
	listParameters = []string{
		"sender", "where", "match", "since", "until", "delivered", "after", "before", "limit", "order", "masked", "preview",
	}
	showParameters   = []string{"delivered", "masked", "preview"}
	deleteParameters = []string{"delivered"}
)

// parseQuery refuses a parameter that is not known or is repeated, since a part of the query would go unused.
func parseQuery(r *http.Request, known []string) (url.Values, error) {
	values, err := server.Query(r, known...)
	if err != nil {
		return nil, err
	}
	for _, name := range known {
		if len(values[name]) > 1 {
			return nil, fault.New(fault.Invalid, "%s is given more than once", name)
		}
	}
	return values, nil
}

// parameters reads a URL's query and keeps the first mistake. Ignoring one would select other records.
type parameters struct {
	url.Values
	err error
}

// number returns 0 for a parameter that is absent.
func (p *parameters) number(name string, least uint64) uint64 {
	text := p.Get(name)
	n, err := strconv.ParseUint(text, 10, 63)
	if text != "" && (err != nil || n < least) {
		p.err = cmp.Or(p.err, fault.New(fault.Invalid, "%s must be a whole number, %d or more", name, least))
	}
	return n
}

// is reports whether a parameter has the first of its two values.
func (p *parameters) is(name, yes, no string) bool {
	text := p.Get(name)
	if text != "" && text != yes && text != no {
		p.err = cmp.Or(p.err, fault.New(fault.Invalid, "%s must be %s or %s", name, yes, no))
	}
	return text == yes
}

// viewFor masks credentials for the dashboard, whatever it asks for.
func viewFor(r *http.Request) view { return view{masked: auth.FromDashboard(r)} }

// readQuery returns the records that a request's query selects, and how they are to be shown.
func (in *inbox) readQuery(w http.ResponseWriter, r *http.Request, known []string) (*selector, view, error) {
	v := viewFor(r)
	values, err := parseQuery(r, known)
	if err != nil {
		return nil, v, err
	}
	which, err := selection.FromQuery(values)
	p := parameters{Values: values, err: err}
	q := store.Query{
		Range: store.Range{
			Sender: p.Get("sender"), After: p.number("after", 0), Before: p.number("before", 1),
			Newest: p.is("order", "newest", "oldest"),
		},
		Limit: int(min(cmp.Or(p.number("limit", 1), defaultLimit), maxLimit)),
	}
	v.preview = int(p.number("preview", 1))
	v.masked = p.is("masked", "true", "false") || v.masked
	if p.err != nil {
		return nil, v, p.err
	}
	s, err := in.newSelector(server.CallerOf(w), q, which.Filter, time.Now())
	return s, v, err
}

// readOne is readQuery for a route with a record's id in its path.
func (in *inbox) readOne(w http.ResponseWriter, r *http.Request, known []string) (*selector, view, error) {
	s, v, err := in.readQuery(w, r, known)
	if err != nil {
		return nil, v, err
	}
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	if err != nil {
		return nil, v, fault.New(fault.NotFound, "%.40q is not a record's id: those are whole numbers", r.PathValue("id"))
	}
	s.query = store.Query{Range: store.Range{IDs: []uint64{id}, Retained: s.query.Retained}, Visible: s.query.Visible}
	return s, v, nil
}

// one returns the record that readOne selected.
func (s *selector) one(ctx context.Context) (store.Record, error) {
	page, err := s.page(ctx)
	if err != nil || len(page) == 0 {
		return store.Record{}, cmp.Or(err, store.ErrNoRecord(s.query.IDs[0], s.query.Retained))
	}
	return page[0], nil
}

func (in *inbox) list(w http.ResponseWriter, r *http.Request) ([]ctl.Record, error) {
	s, v, err := in.readQuery(w, r, listParameters)
	if err != nil {
		return nil, err
	}
	records, err := s.page(r.Context())
	return v.ofEach(records), err
}

func (in *inbox) show(w http.ResponseWriter, r *http.Request) (ctl.Record, error) {
	s, v, err := in.readOne(w, r, showParameters)
	if err != nil {
		return ctl.Record{}, err
	}
	record, err := s.one(r.Context())
	if err != nil {
		return ctl.Record{}, err
	}
	return v.of(&record), nil
}

func (in *inbox) summary(w http.ResponseWriter, r *http.Request) (ctl.InboxSummary, error) {
	s, _, err := in.readQuery(w, r, listParameters)
	if err != nil {
		return ctl.InboxSummary{}, err
	}
	summary := ctl.InboxSummary{
		DiskBytes: in.store.Size(), MaxSize: in.store.MaxSize(), Retain: schema.Duration(in.store.Retention()),
		Senders: []string{},
	}
	for _, name := range slices.Sorted(maps.Keys(in.senders)) {
		if server.CallerOf(w).May(auth.Inbox, name) {
			summary.Senders = append(summary.Senders, name)
		}
	}
	s.query.Limit = 0
	summary.Records, err = s.count(r.Context())
	return summary, err
}
