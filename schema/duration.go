package schema

import (
	"encoding/json"
	"errors"
	"strings"
	"time"
)

// Duration is a time.Duration that is written in JSON as it is in the configuration file.
type Duration time.Duration

// ErrDuration is returned for text that is no duration.
var ErrDuration = errors.New("must be a number of seconds, or a duration such as 250ms, 5m, 2h or 7d")

// Duration returns d as a time.Duration.
func (d Duration) Duration() time.Duration { return time.Duration(d) }

// ParseDuration reads a number of seconds, or a duration such as 250ms, 2h or 7d.
func ParseDuration(text string) (time.Duration, error) {
	var d time.Duration
	if !parseDuration(text, &d) || d < 0 {
		return 0, ErrDuration
	}
	return d, nil
}

// MarshalJSON writes a string such as "48h0m0s".
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(d).String()) }

// UnmarshalJSON reads a string or a number.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	parsed, err := ParseDuration(strings.Trim(string(data), `"`))
	*d = Duration(parsed)
	return err
}
