package selection

import (
	"net/url"
	"strconv"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// FromQuery reads what ctl.Selection.Query or ctl.Filter.Query wrote.
func FromQuery(query url.Values) (ctl.Selection, error) {
	which := ctl.Selection{IDs: query["id"]}
	terms := map[string]*ctl.Term{
		"where": &which.Where, "match": &which.Match, "since": &which.Since, "until": &which.Until,
		"cause": &which.Cause, "bound": &which.Bound,
	}
	for name, term := range terms {
		if len(query[name]) > 1 {
			return which, fault.New(fault.Invalid, "%s is given more than once", name)
		}
		if !query.Has(name) {
			continue
		}
		if err := term.UnmarshalText([]byte(query.Get(name))); err != nil {
			return which, fault.New(fault.Invalid, "%s: %v", name, err)
		}
	}
	var err error
	which.Delivered, err = Flag(query, "delivered")
	return which, err
}

// Flag reads a parameter that is true or false, and false if absent.
func Flag(query url.Values, name string) (bool, error) {
	if !query.Has(name) {
		return false, nil
	}
	set, err := strconv.ParseBool(query.Get(name))
	if err != nil {
		return false, fault.New(fault.Invalid, "%s must be true or false", name)
	}
	return set, nil
}
