package schema

import (
	"errors"
	"math"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// setScalar reads text as v's type and holds it against r. The field's type
// decides, not YAML's guess: 500 and "500" are one number, and a password of
// digits keeps its leading zero.
func setScalar(v reflect.Value, text string, r *rule) error {
	word := strings.TrimSpace(text)
	switch p := v.Addr().Interface().(type) {
	case *bool:
		return parseBool(word, p)
	case *netip.Prefix:
		return parseNetwork(word, p)
	case *time.Duration:
		if !parseDuration(word, p) {
			return errors.New("must be a number of seconds, or a duration such as 250ms, 5m, 2h or 7d")
		}
		return r.check(p.Seconds(), func(s float64) string { return plainNumber(s) + "s" })
	case *Size:
		n, err := humanize.ParseBytes(word)
		// The library would read 1,5MiB as 15MiB.
		if err != nil || n > math.MaxInt64 || strings.Contains(word, ",") {
			return errors.New("must be a number of bytes, or a size such as 512KiB, 5MiB or 1.5GiB")
		}
		*p = Size(n)
		return r.check(int64(n), func(n float64) string { return humanize.IBytes(uint64(n)) })
	case *int:
		n, err := strconv.ParseInt(strings.ReplaceAll(word, "_", ""), 10, 32)
		if err != nil {
			return errors.New("must be a whole number, at most " + strconv.Itoa(math.MaxInt32))
		}
		*p = int(n)
		return r.check(n, plainNumber)
	case *float64:
		n, ok := parseNumber(word)
		if !ok {
			return errors.New("must be a number, such as 10 or 0.5")
		}
		*p = n
		return r.check(n, plainNumber)
	default:
		v.SetString(text)
		return r.check(text, nil)
	}
}

func plainNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

func parseNumber(word string) (float64, bool) {
	n, err := strconv.ParseFloat(word, 64)
	return n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
}

func parseBool(word string, b *bool) error {
	switch strings.ToLower(word) {
	case "true", "yes", "on":
		*b = true
	case "false", "no", "off":
		*b = false
	default:
		return errors.New("must be true or false")
	}
	return nil
}

func parseDuration(word string, d *time.Duration) bool {
	unit := time.Second
	number, inDays := strings.CutSuffix(word, "d")
	if inDays {
		unit = 24 * time.Hour
	}
	if n, ok := parseNumber(number); ok {
		n = math.Round(n * float64(unit))
		*d = time.Duration(n)
		return math.Abs(n) < math.MaxInt64
	}
	var err error
	*d, err = time.ParseDuration(word)
	return err == nil
}

func parseNetwork(word string, p *netip.Prefix) error {
	network, err := netip.ParsePrefix(word)
	if addr, addrErr := netip.ParseAddr(word); addrErr == nil {
		network, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return errors.New("must be an IP address, or a range such as 10.0.0.0/8")
	}
	*p = network.Masked()
	return nil
}
