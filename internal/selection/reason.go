package selection

import (
	"slices"
	"strings"
)

// placeholder stands for what was taken out of a reason.
const placeholder = "…"

// valuePreview is where Elasticsearch begins to quote a field's value. What
// follows is that value, unescaped, and errors that quote it again. The field
// and its type come before, and they are the cause.
const valuePreview = ". Preview of field's value"

// role is what a quoted or bracketed part of a reason is.
type role int

const (
	prose role = iota // more of the message
	name              // a field or an index, which tells causes apart
	value             // an id or a value, which does not
)

// introduces gives the role of what follows a word.
var introduces = map[string]role{
	"field": name, "fields": name, "index": name, "indices": name, "alias": name, "stream": name, "pipeline": name,
	"mapper": name, "mapping": name, "name": name, "column": name, "property": name, "attribute": name,
	"path": name, "type": name, "for": name, "of": name, "within": name, "format": name,

	"id": value, "ids": value, "uuid": value, "value": value, "values": value, "string": value, "token": value,
	"input": value, "got": value, "received": value, "text": value, "character": value, "routing": value,
}

// followsValue lists what shows that the quoted part just before it is a value.
var followsValue = []string{": version conflict", ": document missing", " is not a", " is not of", " is not one"}

var closers = map[byte]byte{'[': ']', '(': ')', '\'': '\'', '"': '"', '`': '`'}

// generalize takes ids, values and positions out of a reason, and keeps field and index names.
func generalize(reason string) string {
	reason, _, _ = strings.Cut(reason, valuePreview)
	g := generalizer{rest: reason}
	g.out.Grow(len(reason))
	for g.rest != "" {
		switch c := g.rest[0]; {
		case isWordByte(c):
			g.word()
		case g.opens(c):
			g.quoted()
		default:
			g.punctuation()
		}
	}
	return strings.Join(strings.Fields(strings.ToValidUTF8(g.out.String(), "\uFFFD")), " ")
}

// generalizer reads a reason from left to right.
type generalizer struct {
	rest string
	out  strings.Builder
	// next is the role that the last word gives to what follows it.
	next     role
	lastWord string
	// afterWord says that nothing but backslashes came since the last word.
	afterWord bool
}

func isWordByte(c byte) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || isDigit(c) || c >= 0x80 ||
		c == '_' || c == '-' || c == '.' || c == '@' || c == '+'
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

// opens tells an opening quote or bracket from an apostrophe, a closing quote and a subscript.
func (g *generalizer) opens(c byte) bool {
	return !g.afterWord && (c == '[' || c == '(' || c == '\'' || c == '"' || c == '`')
}

func (g *generalizer) keep(n int) {
	g.out.WriteString(g.rest[:n])
	g.rest = g.rest[n:]
}

func (g *generalizer) drop(n int) {
	g.out.WriteString(placeholder)
	g.rest = g.rest[n:]
}

func (g *generalizer) word() {
	n := 1
	for n < len(g.rest) && isWordByte(g.rest[n]) {
		n++
	}
	n = max(1, len(strings.TrimRight(g.rest[:n], ".")))
	word := g.rest[:n]
	if g.varies(word) {
		g.drop(n)
	} else {
		g.keep(n)
	}
	g.next = roleAfter(g.lastWord, word)
	g.lastWord = word
	g.afterWord = true
}

// varies reports whether a bare word is a number, an id or a mail address.
func (g *generalizer) varies(word string) bool {
	if strings.IndexByte(word, '@') > 0 {
		return true
	}
	if g.next == value && strings.HasSuffix(g.out.String(), "=") {
		return true
	}
	isName := g.next == name && (g.lastWord == "field" || g.lastWord == "index") && !isDigit(word[0])
	return !isName && strings.ContainsAny(word, "0123456789")
}

func roleAfter(before, word string) role {
	switch {
	case before == "date" && word == "field": // As in "failed to parse date field [yesterday]".
		return value
	case strings.HasSuffix(word, "_id"), strings.HasSuffix(word, "Id"), strings.HasSuffix(word, "ID"):
		return value
	default:
		return introduces[strings.ToLower(word)]
	}
}

func (g *generalizer) punctuation() {
	c := g.rest[0]
	g.keep(1)
	if c == '\\' {
		return
	}
	g.afterWord = false
	if strings.IndexByte(` :="'`, c) < 0 {
		g.next = prose
	}
}

// quoted handles the part that begins with an opening quote or bracket.
func (g *generalizer) quoted() {
	closer := closers[g.rest[0]]
	g.keep(1)
	length := quotedLength(g.rest, closer)
	what := g.next
	g.next = prose
	if what == prose && length < len(g.rest) && showsValue(g.rest[length+1:]) {
		what = value
	}
	switch {
	case what == value:
		g.drop(length)
	case what == name && strings.Trim(g.rest[:length], "0123456789") != "":
		g.keep(length)
	default:
		return
	}
	g.keep(min(1, len(g.rest)))
}

func showsValue(after string) bool {
	return slices.ContainsFunc(followsValue, func(text string) bool { return strings.HasPrefix(after, text) })
}

// quotedLength returns the length of the text before the closer, or of all if
// the reason was cut short. A closer within a word, as in "it's", does not count.
func quotedLength(text string, closer byte) int {
	for i := range len(text) {
		if text[i] != closer {
			continue
		}
		if i+1 == len(text) || text[i+1] == '.' || !isWordByte(text[i+1]) {
			return i
		}
	}
	return len(text)
}
