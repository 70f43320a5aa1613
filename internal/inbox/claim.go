package inbox

import (
	"cmp"
	"net/http"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	maxClaimRequest = 4 << 10
	maxLease        = 24 * time.Hour
)

// leaseOf returns the default for nil.
func leaseOf(given *schema.Duration, least time.Duration) (time.Duration, error) {
	if given == nil {
		return ctl.DefaultLease, nil
	}
	lease := given.Duration()
	if lease < least || lease > maxLease {
		return 0, fault.New(fault.Invalid, "lease must be a duration from %v to 24h", least)
	}
	return lease, nil
}

func (in *inbox) claim(w http.ResponseWriter, r *http.Request) ([]ctl.Record, error) {
	var claim ctl.Claim
	if err := server.ReadJSON(r, maxClaimRequest, &claim); err != nil {
		return nil, err
	}
	lease, err := leaseOf(claim.Lease, time.Millisecond)
	if err != nil {
		return nil, err
	}
	if claim.Limit < 0 {
		return nil, fault.New(fault.Invalid, "limit must be a whole number, 1 or more")
	}
	records, err := in.store.Claim(r.Context(), store.Query{
		Range:   store.Range{Sender: claim.Sender, After: claim.After},
		Limit:   min(cmp.Or(claim.Limit, 1), maxLimit),
		Visible: visibleTo(server.CallerOf(w)),

		KnownSenders: in.anyone == nil,
	}, lease)
	return viewFor(r).ofEach(records), err
}

func (in *inbox) renew(w http.ResponseWriter, r *http.Request) (ctl.Renewed, error) {
	s, _, err := in.readOne(w, r, nil)
	if err != nil {
		return ctl.Renewed{}, err
	}
	var renewal ctl.Renewal
	if err := server.ReadJSON(r, maxClaimRequest, &renewal); err != nil {
		return ctl.Renewed{}, err
	}
	lease, err := leaseOf(renewal.Lease, 0)
	if err != nil {
		return ctl.Renewed{}, err
	}
	if renewal.ClaimedUntil.IsZero() {
		return ctl.Renewed{}, fault.New(fault.Invalid, "give claimed_until as the claim, or its last renewal, returned it")
	}
	if s.query.Visible != nil {
		if _, err := s.one(r.Context()); err != nil {
			return ctl.Renewed{}, err
		}
	}
	until, err := in.store.Renew(r.Context(), s.query.IDs[0], renewal.ClaimedUntil, lease)
	return ctl.Renewed{ClaimedUntil: until}, err
}
