package inbox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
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
	// maxIDs is the most ids in one command.
	maxIDs        = 10_000
	progressEvery = 250 * time.Millisecond
)

// selector is a selection of records, as one caller may see them. It is for one goroutine.
type selector struct {
	in    *inbox
	query store.Query
	// The terms are compiled apart, since each looks at another form of the body. Each may be nil.
	period, text, condition *selection.Selector
	// err is a failure to decode a body, which makes the result incomplete.
	err error
}

// visibleTo returns store.Query's Visible. Other senders' records do not exist for a token with ids.
func visibleTo(caller *auth.Caller) func(string) bool {
	if !caller.Limited() {
		return nil
	}
	return func(sender string) bool { return caller.May(auth.Inbox, sender) }
}

// newSelector measures ages back from now.
func (in *inbox) newSelector(caller *auth.Caller, q store.Query, f ctl.Filter, now time.Time) (*selector, error) {
	s := &selector{in: in, query: q}
	s.query.Visible, s.query.Retained = visibleTo(caller), f.Delivered
	s.query.KnownSenders = in.anyone == nil
	if f.Narrows() {
		s.query.Match = s.matches
	}
	for _, part := range []struct {
		into  **selection.Selector
		terms ctl.Filter
	}{
		{&s.period, ctl.Filter{Since: f.Since, Until: f.Until}},
		{&s.text, ctl.Filter{Match: f.Match}},
		{&s.condition, ctl.Filter{Where: f.Where}},
	} {
		if !part.terms.Narrows() {
			continue
		}
		compiled, err := selection.Compile(ctl.Selection{Filter: part.terms}, now)
		if err != nil {
			return nil, err
		}
		*part.into = compiled
	}
	return s, nil
}

// matches looks for text in the body both as it arrived and decoded. A condition sees the event that it stands for.
func (s *selector) matches(r *store.Record) bool {
	if s.period != nil && !s.period.Matches(&r.Item) {
		return false
	}
	hasText := s.text == nil || s.text.Matches(&r.Item)
	if hasText && s.condition == nil {
		return true
	}
	decoded, err := s.in.eventsOf(new(schema.Sender), &r.Item)
	defer decoded.release()
	if err != nil && !cannotBeEvent(err) {
		s.err = cmp.Or(s.err, err)
		return false
	}
	event := r.Item
	event.Data = decoded.json
	if !hasText && (decoded.shared || !s.text.Matches(&event)) {
		return false
	}
	return s.condition == nil || s.condition.Matches(&event)
}

func (s *selector) page(ctx context.Context) ([]store.Record, error) {
	page, err := s.in.store.Page(ctx, s.query)
	return page, cmp.Or(err, s.err)
}

func (s *selector) count(ctx context.Context) (uint64, error) {
	n, err := s.in.store.Count(ctx, s.query)
	return n, cmp.Or(err, s.err)
}

// command is a request to delete or replay records.
type command struct {
	*selector
	dryRun bool
	// result has what is known before the command runs.
	result ctl.Result
}

// readCommand reads a command's selection, and checks that all of its ids exist.
func (in *inbox) readCommand(w http.ResponseWriter, r *http.Request) (*command, error) {
	var which ctl.RecordSelection
	if err := server.ReadJSON(r, 32*maxIDs, &which); err != nil {
		return nil, err
	}
	if !which.Valid() || len(which.IDs) > maxIDs {
		return nil, fault.New(fault.Invalid, `give {"ids":[…]} with up to %d numbers, a selection such as `+
			`{"match":"TEXT"}, or {"all":true}; "sender" may narrow the last two`, maxIDs)
	}
	return in.newCommand(r.Context(), server.CallerOf(w), which)
}

func (in *inbox) newCommand(ctx context.Context, caller *auth.Caller, which ctl.RecordSelection) (*command, error) {
	limit, err := in.boundOf(ctx, which.Bound)
	if err != nil {
		return nil, err
	}
	q := store.Query{Range: store.Range{Sender: which.Sender, Before: limit.before}}
	if len(which.IDs) > 0 {
		q.IDs = slices.Compact(slices.Sorted(slices.Values(which.IDs)))
	}
	s, err := in.newSelector(caller, q, which.Filter, limit.time)
	if err != nil {
		return nil, err
	}
	if which.Delivered && which.Bound != "" {
		s.query.Match = func(r *store.Record) bool { return !r.Deleted.After(limit.time) && s.matches(r) }
	}
	c := &command{selector: s, dryRun: which.DryRun}
	if which.DryRun {
		c.result.Bound = limit.term()
	}
	if q.IDs != nil {
		err = in.store.Require(ctx, s.query)
	}
	return c, err
}

// eachPage gives the selected records to do, which returns how many it took.
func (c *command) eachPage(
	ctx context.Context, progress ctl.Progress, do func([]store.Record) (uint64, error),
) (ctl.Result, error) {
	result, reported := c.result, time.Now()
	for page, err := range c.in.store.Pages(ctx, c.query) {
		if err != nil || c.err != nil {
			return result, cmp.Or(err, c.err)
		}
		n, err := do(page)
		result.Count += n
		if err != nil {
			return result, err
		}
		if progress != nil && time.Since(reported) >= progressEvery {
			progress(result)
			reported = time.Now()
		}
	}
	if c.condition != nil {
		result.ConditionErrors = c.condition.ConditionErrors()
	}
	return result, c.err
}

// bound is the moment at which a selection was made. Later records are not in it, and ages are measured from it.
type bound struct {
	before uint64
	time   time.Time
}

func (b bound) term() ctl.Term { return ctl.Term(fmt.Sprintf("%d-%d", b.before, b.time.UnixNano())) }

// boundOf reads the bound that a dry run returned, or with "" returns the present one.
func (in *inbox) boundOf(ctx context.Context, term ctl.Term) (b bound, err error) {
	if term == "" {
		b.time = time.Now()
		b.before, err = in.store.NextID(ctx)
		return b, err
	}
	var nanoseconds int64
	_, err = fmt.Sscanf(string(term), "%d-%d", &b.before, &nanoseconds)
	if err != nil || b.before == 0 {
		return b, fault.New(fault.Invalid, "bound must be the one that a dry run returned")
	}
	b.time = time.Unix(0, nanoseconds)
	return b, nil
}

// withCount adds to a command's error how far it had come.
func withCount(err error, count uint64, done string) error {
	if err == nil || count == 0 {
		return err
	}
	return fmt.Errorf("after %d records were %s: %w", count, done, err)
}
