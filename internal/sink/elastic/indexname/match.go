package indexname

import "strings"

// These bytes stand for the parts of a name that are not known yet. No pattern that CanMatch holds one.
const (
	// serverText is what the server works out in a date-math name. Only a * matches it.
	serverText = '\x00'
	anyDigit   = '\x01'
	anyText    = '\x02'
)

// FixedText returns a name as patterns see it. In a date-math name, the part that the server works out becomes a
// character that only a * matches.
func FixedText(name string) string {
	if !IsDateMath(name) {
		return name
	}
	name = name[1 : len(name)-1]
	first, last := strings.IndexAny(name, `{\`), strings.LastIndexAny(name, `}\`)
	if first < 0 {
		return name
	}
	return name[:first] + string(serverText) + name[max(first, last)+1:]
}

// MayMatch reports whether some event could get a name that matches a pattern, in which * stands for any text.
// It takes a field for any text, and a date for any digits.
func (t *Template) MayMatch(pattern string) bool {
	var outline strings.Builder
	for _, p := range t.parts {
		switch {
		case p.date == 'Y':
			outline.WriteString(strings.Repeat(string(anyDigit), 4))
		case p.date != 0:
			outline.WriteString(strings.Repeat(string(anyDigit), 2))
		case p.path.IsZero():
			outline.WriteString(p.text)
		default:
			outline.WriteByte(anyText)
		}
	}
	return overlap(FixedText(outline.String()), pattern)
}

// overlap reports whether one name can fit both an outline and a pattern.
func overlap(outline, pattern string) bool {
	type position struct{ outline, pattern int }
	tried := map[position]bool{}
	var fitsFrom func(i, j int) bool
	fitsFrom = func(i, j int) bool {
		if i > len(outline) || j > len(pattern) || tried[position{i, j}] {
			return false
		}
		tried[position{i, j}] = true
		left, right := outline[i:], pattern[j:]
		switch {
		case strings.HasPrefix(left, string(anyText)) || strings.HasPrefix(right, "*"):
			// The wildcard ends here, or takes the other side's next byte.
			return fitsFrom(i+1, j) || fitsFrom(i, j+1)
		case left == "" || right == "":
			return left == right
		}
		return fitsByte(left[0], right[0]) && fitsFrom(i+1, j+1)
	}
	return fitsFrom(0, 0)
}

func fitsByte(outline, pattern byte) bool {
	return outline == pattern || outline == anyDigit && '0' <= pattern && pattern <= '9'
}
