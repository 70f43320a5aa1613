// Package field finds the fields of a JSON event in its bytes, without decoding it.
//
// One rule serves every setting and flag that names a field: user.id is the member id of the object user, or else a
// member named "user.id". That holds at any level, because Elasticsearch takes the two spellings for the same field.
// In a member's name an @ may stand for the dot, as it does in the attributes of an OTLP record.
package field

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Path names a field. The zero Path finds nothing.
type Path struct {
	text  string
	steps []step
}

// step is one name of a path.
type step struct {
	name string
	// rest is this name and all that follow it, joined by dots.
	rest string
	// index is the name as a position in an array, or -1 if it is not a number.
	index int
}

// Parse reads a path. It takes user.id, users.0.id, and the spellings of JSONPath and jq, such as $.users[0].id.
// A name is taken literally in $['user.id'], and so is the character after a backslash.
func Parse(text string) (Path, error) {
	names, err := splitNames(Dotted(text))
	if err == nil && strayEdge.MatchString(text) {
		err = errors.New("it has a stray space, quote, brace or slash; write $['/a'] for an odd name")
	}
	if err != nil {
		return Path{}, fmt.Errorf("%q is not the path of a field, such as user.id: %w", text, err)
	}
	return newPath(text, names), nil
}

// strayEdge matches what is left around a path that was pasted, or written in another tool's syntax. Taken literally,
// such a path would find nothing, and a secret would stay in place unnoticed.
var strayEdge = regexp.MustCompile(`^[\s\pZ\p{Pi}"'{/]|[\s\pZ]$`)

func newPath(text string, names []string) Path {
	steps := make([]step, len(names))
	for i, name := range names {
		steps[i] = step{name: name, rest: strings.Join(names[i:], "."), index: arrayIndex(name)}
	}
	return Path{text: text, steps: steps}
}

// MustParse is Parse for a path that is a constant of the program.
func MustParse(text string) Path {
	path, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return path
}

// Of returns the path with exactly these names, none of which is interpreted. A name may not be empty.
func Of(names ...string) Path {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = gjson.Escape(name)
	}
	return newPath(strings.Join(quoted, "."), names)
}

// String returns the path as it was written.
func (p Path) String() string { return p.text }

// IsZero reports whether p is the zero Path.
func (p Path) IsZero() bool { return len(p.steps) == 0 }

// Len returns the number of names in the path.
func (p Path) Len() int { return len(p.steps) }

// Name returns the name at a depth, which counts from 0.
func (p Path) Name(depth int) string { return p.steps[depth].name }

// Initials returns the bytes with which a member that is on the path at a depth can start.
func (p Path) Initials(depth int) Initials { return initialsOf(p.steps[depth].name) }

// Rest returns the names from a depth on, joined by dots.
func (p Path) Rest(depth int) string { return p.steps[depth].rest }

// Index returns the name at a depth as a position in an array, or -1 if it is not a number.
func (p Path) Index(depth int) int { return p.steps[depth].index }

// Match returns how many of the path's names, from a depth on, a member's name spells: 1 for "user" and 2 for
// "user.id" in the path user.id.hash. It returns 0 if the member is not on the path.
func (p Path) Match(depth int, name []byte) int {
	rest := p.steps[depth].rest
	if len(name) > len(rest) || !spells(name, rest[:len(name)]) {
		return 0
	}
	length := -1 // The first name has no dot before it.
	for i, s := range p.steps[depth:] {
		length += 1 + len(s.name)
		if length == len(name) {
			return i + 1
		}
	}
	return 0
}

// Contains reports whether a member's name, met at a depth, spells a field inside the one that the path names, as
// "user.id" does for the path user.
func (p Path) Contains(depth int, name []byte) bool {
	rest := p.steps[depth].rest
	return len(name) > len(rest) && isSeparator(name[len(rest)]) && spells(name[:len(rest)], rest)
}

// Covers reports whether another path names the same field as p, or a field inside it.
func (p Path) Covers(other Path) bool {
	return !p.IsZero() && !other.IsZero() && strings.HasPrefix(other.Rest(0)+".", p.Rest(0)+".")
}

// FlatDot stands for a dot in a name that Elasticsearch must not read as a nested field.
const FlatDot = '@'

func isSeparator(c byte) bool { return c == '.' || c == FlatDot }

// spells reports whether a member's name equals a dotted path of the same length.
func spells(name []byte, dotted string) bool {
	for i, c := range name {
		if c != dotted[i] && (c != FlatDot || dotted[i] != '.' || i == 0) {
			return false
		}
	}
	return true
}

var bracketStep = regexp.MustCompile(`\.?\[(?:(\d+)|'([^']*)'|"([^"]*)")\]`)

// Dotted rewrites a path as JSONPath or jq spells it, $.users[0]['id'], to users.0.id.
func Dotted(text string) string {
	text = bracketStep.ReplaceAllStringFunc(text, func(step string) string {
		return "." + gjson.Escape(strings.Join(bracketStep.FindStringSubmatch(step)[1:], ""))
	})
	if rest, ok := strings.CutPrefix(text, "$."); ok {
		return rest
	}
	return strings.TrimPrefix(text, ".")
}

// splitNames splits a dotted path at each dot that has no backslash before it.
func splitNames(dotted string) ([]string, error) {
	var names []string
	var name []byte
	for i := 0; i <= len(dotted); i++ {
		switch {
		case i == len(dotted) || dotted[i] == '.':
			if len(name) == 0 {
				return nil, errors.New("a name is missing")
			}
			names = append(names, string(name))
			name = name[:0]
		case dotted[i] == '*' || dotted[i] == '[':
			// Taken literally, these would find nothing, and a secret would stay in place unnoticed.
			return nil, errors.New("it has no wildcards; write users[0].id for one element, " +
				"users.id in `remove` for all of them, or $['a*'] for an odd name")
		case dotted[i] == ',':
			return nil, errors.New("it has a comma; give each path as an item of its own, or write $['a,b'] for an odd name")
		case dotted[i] == '\\' && i+1 < len(dotted):
			i++
			name = append(name, dotted[i])
		default:
			name = append(name, dotted[i])
		}
	}
	return names, nil
}

func arrayIndex(name string) int {
	index, err := strconv.ParseUint(name, 10, 31)
	if err != nil {
		return -1
	}
	return int(index)
}
