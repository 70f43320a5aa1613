package condition

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"strconv"
)

// number keeps whole numbers exact, since ids do not fit a float64.
type number struct {
	isWhole bool
	whole   int
	long    []byte // the text of a whole number that does not fit an int
	float   float64
}

func wholeNumber(n int) number { return number{isWhole: true, whole: n, float: float64(n)} }

// parseNumber reads a decimal number. Unlike strconv, it does not take words such as "inf" for numbers.
func parseNumber(text []byte) (number, bool) {
	isWhole := true
	for _, c := range text {
		switch {
		case c == '.' || c == 'e' || c == 'E':
			isWhole = false
		case c != '-' && c != '+' && (c < '0' || c > '9'):
			return number{}, false
		}
	}
	var long []byte
	if isWhole {
		if whole, err := strconv.Atoi(string(text)); err == nil {
			return wholeNumber(whole), true
		}
		long = text
	}
	float, err := strconv.ParseFloat(string(text), 64)
	return number{long: long, float: float}, err == nil || errors.Is(err, strconv.ErrRange)
}

// compare returns the sign of n minus other, if the two have an order.
func (n number) compare(other number) (sign int, ok bool) {
	switch {
	case n.isWhole && other.isWhole:
		return cmp.Compare(n.whole, other.whole), true
	case n.long != nil && other.isWhole:
		return cmp.Compare(n.float, 0), true
	case n.isWhole && other.long != nil:
		return cmp.Compare(0, other.float), true
	case n.long != nil && other.long != nil && n.float == other.float: // They have the same sign.
		return cmp.Compare(n.float, 0) * compareMagnitudes(n.long, other.long), true
	}
	return cmp.Compare(n.float, other.float), !math.IsNaN(n.float) && !math.IsNaN(other.float)
}

// compareMagnitudes compares two whole numbers in decimal, with their signs left aside.
func compareMagnitudes(left, right []byte) int {
	left = bytes.TrimLeft(left, "+-0")
	right = bytes.TrimLeft(right, "+-0")
	return cmp.Or(cmp.Compare(len(left), len(right)), bytes.Compare(left, right))
}
