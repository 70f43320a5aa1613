package inbox

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
	// maxSelection is the most ids in one order.
	maxSelection = 10_000
)

func (in *inbox) apiRoutes() []server.Route {
	return []server.Route{
		{Pattern: "GET /api/inbox", Handle: server.Answer(in.list)},
		{Pattern: "GET /api/inbox/summary", Handle: server.Answer(in.summary)},
		{Pattern: "GET /api/inbox/{id}", Handle: server.Answer(in.show)},
		{Pattern: "DELETE /api/inbox/{id}", Handle: in.deleteOne},
		{Pattern: "POST /api/inbox/delete", Handle: server.Answer(in.deleteSelected)},
		{Pattern: "POST /api/inbox/replay", Handle: server.Answer(in.replaySelected)},
	}
}

// parameters reads a URL's query. It ignores no mistake, since that would select other records.
func parameters(r *http.Request) (q query, v view, err error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return q, v, fault.New(fault.Invalid, "cannot read the query: %v", err)
	}
	number := func(name string, least uint64) uint64 {
		text := values.Get(name)
		n, failure := strconv.ParseUint(text, 10, 63)
		if text != "" && (failure != nil || n < least) {
			err = fault.New(fault.Invalid, "%s must be a whole number, %d or more", name, least)
		}
		return n
	}
	is := func(name, yes, no string) bool {
		text := values.Get(name)
		if text != "" && text != yes && text != no {
			err = fault.New(fault.Invalid, "%s must be %s or %s", name, yes, no)
		}
		return text == yes
	}
	q = query{
		Sender: values.Get("sender"), After: number("after", 0), Before: number("before", 1),
		Limit: int(min(cmp.Or(number("limit", 1), defaultLimit), maxLimit)), Newest: is("order", "newest", "oldest"),
	}
	v = view{masked: is("masked", "true", "false") || server.FromDashboard(r), preview: int(number("preview", 1))}
	return q, v, err
}

func idOf(r *http.Request) (uint64, error) {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, fault.New(fault.NotFound, "%.40q is not a record's id: those are whole numbers", r.PathValue("id"))
	}
	return id, nil
}

func (in *inbox) list(r *http.Request) ([]ctl.Record, error) {
	q, v, err := parameters(r)
	if err != nil {
		return nil, err
	}
	records, err := in.store.page(r.Context(), q)
	shown := make([]ctl.Record, len(records))
	for i, rec := range records {
		shown[i] = v.of(rec)
	}
	return shown, err
}

func (in *inbox) summary(r *http.Request) (ctl.InboxSummary, error) {
	summary := ctl.InboxSummary{
		DiskBytes: in.store.log.Size(), MaxSize: in.store.maxSize.Load(),
		Senders: append([]string{}, slices.Sorted(maps.Keys(in.senders))...),
	}
	q, _, err := parameters(r)
	if err == nil {
		summary.Records, err = in.store.count(r.Context(), q.Sender)
	}
	return summary, err
}

func (in *inbox) show(r *http.Request) (ctl.Record, error) {
	_, v, err := parameters(r)
	if err != nil {
		return ctl.Record{}, err
	}
	id, err := idOf(r)
	if err != nil {
		return ctl.Record{}, err
	}
	records, err := in.store.get(r.Context(), id)
	if err != nil {
		return ctl.Record{}, err
	}
	return v.of(records[0]), nil
}

func (in *inbox) deleteOne(w http.ResponseWriter, r *http.Request) error {
	id, err := idOf(r)
	if err == nil {
		_, err = in.store.delete(r.Context(), id)
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return server.Explain(err)
}

// selection returns the ids sorted, and each once.
func selection(r *http.Request) (which ctl.RecordSelection, _ error) {
	if server.ReadJSON(r, 32*maxSelection, &which) != nil || which.All == (len(which.IDs) > 0) || which.Sender != "" && !which.All || len(which.IDs) > maxSelection {
		return which, fault.New(fault.Invalid, `give {"ids":[…]} with up to %d numbers, or {"all":true}, to which "sender" may be added`, maxSelection)
	}
	slices.Sort(which.IDs)
	which.IDs = slices.Compact(which.IDs)
	return which, nil
}

func (in *inbox) deleteSelected(r *http.Request) (n ctl.Count, _ error) {
	which, err := selection(r)
	switch {
	case err != nil:
	case which.All:
		n.Count, err = in.store.deleteAll(r.Context(), which.Sender)
		in.Logger.Info("an operator cleared the inbox", "sender", which.Sender, "records", n.Count, "error", err)
	default:
		n.Count, err = in.store.delete(r.Context(), which.IDs...)
	}
	return n, err
}

func (in *inbox) replaySelected(r *http.Request) (ctl.Replayed, error) {
	which, err := selection(r)
	if err != nil {
		return ctl.Replayed{}, err
	}
	return in.replay(r.Context(), which)
}
