package selection

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// layouts are the ways to write a moment. Those without a zone are in UTC, as is every time that hubctl prints.
var layouts = []string{
	time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly,
}

// The range of times that Unix nanoseconds can hold.
var (
	earliest = time.Unix(0, math.MinInt64)
	latest   = time.Unix(0, math.MaxInt64)
)

// parseMoment returns a time or an age as Unix nanoseconds, or unset for an empty term.
func parseMoment(name string, term ctl.Term, now time.Time, unset int64) (int64, error) {
	if term == "" {
		return unset, nil
	}
	text := strings.TrimSpace(string(term))
	if age, ok := parseAge(text); ok {
		return unixNano(now.Add(-age)), nil
	}
	for _, layout := range layouts {
		if moment, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
			return unixNano(moment), nil
		}
	}
	return 0, fault.New(fault.Invalid,
		"%s: %.80q is not a time; give one such as 2027-01-02T10:00:00Z, a date such as 2027-01-02, "+
			"or an age such as 90m, 2h or 7d", name, text)
}

// parseAge reads a Go duration or a number of days. It takes no bare number,
// which could as well be meant as a Unix time or a year.
func parseAge(text string) (time.Duration, bool) {
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseFloat(number, 64)
		length := days * float64(24*time.Hour)
		return time.Duration(length), err == nil && length >= 0 && length < math.MaxInt64
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0 && text != "0"
}

func unixNano(t time.Time) int64 {
	switch {
	case t.Before(earliest):
		return math.MinInt64
	case t.After(latest):
		return math.MaxInt64
	default:
		return t.UnixNano()
	}
}
