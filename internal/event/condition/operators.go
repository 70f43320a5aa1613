package condition

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/expr-lang/expr/vm/runtime"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// operator is a comparison. It is false for operands that it cannot compare.
type operator func(left, right operand) bool

var operators = map[string]operator{
	"==":         equal,
	"!=":         func(left, right operand) bool { return !equal(left, right) },
	"<":          ordered(func(sign int) bool { return sign < 0 }),
	"<=":         ordered(func(sign int) bool { return sign <= 0 }),
	">":          ordered(func(sign int) bool { return sign > 0 }),
	">=":         ordered(func(sign int) bool { return sign >= 0 }),
	"in":         within,
	"contains":   onStrings(bytes.Contains),
	"startsWith": onStrings(bytes.HasPrefix),
	"endsWith":   onStrings(bytes.HasSuffix),
	"matches":    onStrings(matches),
}

func equal(left, right operand) bool {
	switch {
	case left.kind == field.String && right.kind == field.String:
		return bytes.Equal(left.text, right.text)
	case left.kind == field.Number || right.kind == field.Number || left.isTime() || right.isTime():
		sign, ok := compare(left, right)
		return ok && sign == 0
	case left.kind != right.kind:
		return false
	case left.kind == field.Array:
		return slices.EqualFunc(left.other.([]operand), right.other.([]operand), equal)
	}
	return runtime.Equal(left.other, right.other)
}

func ordered(accepts func(sign int) bool) operator {
	return func(left, right operand) bool {
		sign, ok := compare(left, right)
		return ok && accepts(sign)
	}
}

// compare returns the sign of left minus right, if the two have an order.
func compare(left, right operand) (sign int, ok bool) {
	if left.kind == field.String && right.kind == field.String {
		return bytes.Compare(left.text, right.text), true
	}
	if left.isTime() || right.isTime() {
		l, leftOK := left.asTime()
		r, rightOK := right.asTime()
		return l.Compare(r), leftOK && rightOK
	}
	if l, isDuration := left.other.(time.Duration); isDuration {
		r, ok := right.other.(time.Duration)
		return cmp.Compare(l, r), ok
	}
	l, leftOK := left.asNumber()
	r, rightOK := right.asNumber()
	if !leftOK || !rightOK {
		return 0, false
	}
	return l.compare(r)
}

// within is the operator `in`: an element of an array, or a name in an object.
func within(needle, haystack operand) bool {
	switch container := haystack.other.(type) {
	case []operand:
		return slices.ContainsFunc(container, func(element operand) bool { return equal(needle, element) })
	case map[string]any:
		_, found := container[string(needle.text)]
		return found && needle.kind == field.String
	}
	return false
}

func onStrings(holds func(left, right []byte) bool) operator {
	return func(left, right operand) bool {
		return left.kind == field.String && right.kind == field.String && holds(left.text, right.text)
	}
}

// matches takes a pattern that is not a constant. One that is malformed matches nothing.
func matches(text, pattern []byte) bool {
	matched, err := regexp.Match(string(pattern), text)
	return matched && err == nil
}

func matchesPattern(pattern *regexp.Regexp) operator {
	return onStrings(func(text, _ []byte) bool { return pattern.Match(text) })
}
