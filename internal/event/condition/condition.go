// Package condition evaluates expr-lang expressions over the fields of an event.
//
// It departs from plain expr-lang where log events need it to:
//
//   - A bare name is always a field, and field("@timestamp") reaches a name that is no identifier.
//   - A missing field is nil, which counts as false where true or false is needed.
//   - A string that holds a number compares with a number as a number, and one in RFC 3339 with a time as a time.
//   - A comparison that cannot be made is false, and the rest of the expression still counts.
//
// The usual condition, comparisons of fields with constants joined by &&, || and !, runs on the event's bytes and
// allocates nothing. Any other part of an expression runs on expr-lang's virtual machine, and decodes only the fields
// that it names.
package condition

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
)

// Condition is a compiled condition. Many goroutines may use it at once.
type Condition struct {
	text string
	test test
}

// test is a condition, or a part of one, applied to a document.
type test func(document []byte) (bool, error)

// Error is a mistake in a condition, or the reason why it could not be evaluated for an event.
type Error struct {
	// Line and Column count from 1, within the condition.
	Line, Column int
	Cause        string
}

func (e *Error) Error() string {
	return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Cause)
}

// Compile reads a condition. A mistake in it is an *Error.
func Compile(text string) (*Condition, error) {
	if strings.TrimSpace(text) == "" {
		return nil, &Error{Line: 1, Column: 1, Cause: `the condition is empty; write one such as level != "debug"`}
	}
	tree, err := parser.Parse(text)
	if err != nil {
		return nil, locate(err)
	}
	rewritten := rewrite(tree)
	if rewritten.err != nil {
		return nil, locate(rewritten.err)
	}
	test, err := rewritten.compile(tree.Node)
	if err != nil {
		return nil, locate(err)
	}
	return &Condition{text: text, test: test}, nil
}

// Match reports whether the condition holds for a document, which field.Document gives for an item. An error means
// that it could not be evaluated. The error's text may quote the event, so it does not belong in a log.
func (c *Condition) Match(document []byte) (bool, error) {
	holds, err := c.test(document)
	if err != nil {
		return false, locate(err)
	}
	return holds, nil
}

// String returns the condition as it was written.
func (c *Condition) String() string { return c.text }

// locate turns an error of expr-lang, which spans several lines, into an *Error.
func locate(err error) error {
	var located *file.Error
	if !errors.As(err, &located) {
		return &Error{Line: 1, Column: 1, Cause: err.Error()}
	}
	return &Error{Line: located.Line, Column: located.Column + 1, Cause: reword(located.Message)}
}

// advice holds what to say in place of the messages that expr-lang gives for common slips.
var advice = map[string]string{
	`unexpected token Operator("=")`:     "write == to compare",
	`unexpected token Identifier("AND")`: "write && for AND",
	`unexpected token Identifier("OR")`:  "write || for OR",
	`unexpected token Operator(",")`:     "a comma does not belong here; write a list as [1, 2], and join tests with &&",
	"unexpected token EOF":               "the condition ends too soon",
	"invalid char escape":                `write a backslash twice, as in "\\d+"`,
	"unrecognized character: U+0040 '@'": `write a name that has an @ as field("@timestamp")`,
}

func reword(message string) string {
	if strings.HasPrefix(message, "invalid integer literal") && strings.HasSuffix(message, "value out of range") {
		return "this number is too large; put it in quotes, and it still compares with a number"
	}
	return cmp.Or(advice[message], message)
}

func errorAt(source file.Source, node ast.Node, format string, args ...any) error {
	err := &file.Error{Location: node.Location(), Message: fmt.Sprintf(format, args...)}
	return err.Bind(source)
}
