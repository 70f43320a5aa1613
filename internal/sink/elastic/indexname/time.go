package indexname

import (
	"bytes"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// timeLayouts each take a fraction of a second too. A time with no zone is in UTC.
var timeLayouts = []string{
	time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700",
	"2006-01-02 15:04:05Z0700", "2006-01-02 15:04:05 Z0700", time.DateOnly,
}

// TimeReader reads the times of events that mostly fall in the same hour. The zero value is ready to use.
type TimeReader struct {
	known   [len(`"2006-01-02T15`)]byte // how the last time that was parsed starts
	seconds int64                       // the start of its hour
}

// Hour returns the start of the hour of what ParseTime returns.
func (r *TimeReader) Hour(value field.Value) (seconds int64, ok bool) {
	usual := value.Kind() == field.String && len(value) > len(r.known) && isRestInUTC(value[len(r.known):])
	if usual && string(value[:len(r.known)]) == string(r.known[:]) {
		return r.seconds, true
	}
	seconds, ok = ParseTime(value)
	seconds -= seconds % secondsPerHour
	if ok && usual {
		copy(r.known[:], value)
		r.seconds = seconds
	}
	return seconds, ok
}

const secondsPerHour = int64(time.Hour / time.Second)

// isRestInUTC reports whether text is what follows the hour in a JSON string such as "2027-01-02T10:30:00.123Z".
func isRestInUTC(text []byte) bool {
	const shortest, longest = len(`:04:05Z"`), len(`:04:05.999999999Z"`)
	if len(text) < shortest || len(text) > longest || string(text[len(text)-2:]) != `Z"` {
		return false
	}
	if !isSixtieths(text[0:3]) || !isSixtieths(text[3:6]) {
		return false
	}
	fraction := text[6 : len(text)-2]
	return len(fraction) == 0 || len(fraction) > 1 && fraction[0] == '.' && isDigits(fraction[1:])
}

func isSixtieths(text []byte) bool { return text[0] == ':' && text[1] <= '5' && isDigits(text[1:]) }

func isDigits(text []byte) bool {
	for _, c := range text {
		if c < '0' || c > '9' {
			return false
		}
	}
	return true
}

// ParseTime reads a field as a time, in Unix seconds. It reports false for anything but a time with a year of
// four digits.
func ParseTime(value field.Value) (seconds int64, ok bool) {
	const longest = 64
	text := value.Text()
	switch {
	case len(text) == 0 || len(text) > longest || text[0] < '0' || text[0] > '9':
		return 0, false
	case len(text) >= len(time.DateOnly) && text[4] == '-' && text[7] == '-':
		return parseDate(text)
	}
	return parseEpoch(text)
}

func parseDate(text []byte) (seconds int64, ok bool) {
	const endOf9999 = 253402300800
	if bytes.IndexByte(text, 't') >= 0 || text[len(text)-1] == 'z' { // RFC 3339 allows both.
		text = bytes.ToUpper(text)
	}
	layouts := timeLayouts
	if len(text) > len(time.DateOnly) && text[len(time.DateOnly)] == ' ' {
		layouts = layouts[1:] // An attempt that fails is slow.
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, string(text)); err == nil {
			return t.Unix(), t.Unix() >= 0 && t.Unix() < endOf9999
		}
	}
	return 0, false
}

// parseEpoch tells the unit by the size: 1e11 is in the year 5138 as seconds, and in 1973 as milliseconds.
func parseEpoch(text []byte) (seconds int64, ok bool) {
	const largestSeconds = 1e11
	seconds, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		number, err := strconv.ParseFloat(string(text), 64)
		if err != nil || number >= 1<<63 {
			return 0, false
		}
		seconds = int64(number)
	}
	for seconds >= largestSeconds {
		seconds /= 1000
	}
	return seconds, true
}
