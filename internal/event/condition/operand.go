package condition

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// operand is one side of a comparison. Unlike an `any`, it holds a string or a number without an allocation.
type operand struct {
	kind   field.Kind // Null also stands for a missing field, and Object for whatever has no kind of its own.
	text   []byte     // of a String
	number number     // of a Number
	other  any        // a bool, the []operand of an Array, or anything else as expr-lang holds it
}

// operandOfField returns a field's value as an operand.
func operandOfField(value field.Value) operand {
	switch value.Kind() {
	case field.String:
		return operand{kind: field.String, text: value.Text()}
	case field.Number:
		if n, ok := parseNumber(value); ok {
			return operand{kind: field.Number, number: n}
		}
	}
	return operandOf(decode(value))
}

// operandOf returns a value of expr-lang as an operand.
func operandOf(value any) operand {
	switch v := value.(type) {
	case nil:
		return operand{kind: field.Null}
	case bool:
		return operand{kind: field.Bool, other: value}
	case string:
		return operand{kind: field.String, text: []byte(v)}
	case int:
		return operand{kind: field.Number, number: wholeNumber(v)}
	case int64:
		return operand{kind: field.Number, number: wholeNumber(int(v))}
	case float64:
		return operand{kind: field.Number, number: number{float: v}}
	case json.Number:
		return operandOfField(field.Value(v))
	case []any:
		return arrayOperand(v)
	case []int:
		return arrayOperand(v)
	case []string:
		return arrayOperand(v)
	}
	return operand{kind: field.Object, other: value}
}

func arrayOperand[T any](values []T) operand {
	elements := make([]operand, len(values))
	for i, value := range values {
		elements[i] = operandOf(value)
	}
	return operand{kind: field.Array, other: elements}
}

func (o operand) asNumber() (number, bool) {
	if o.kind == field.String {
		return parseNumber(o.text)
	}
	return o.number, o.kind == field.Number
}

func (o operand) isTime() bool {
	_, ok := o.other.(time.Time)
	return ok
}

func (o operand) asTime() (time.Time, bool) {
	if o.kind == field.String {
		t, err := time.Parse(time.RFC3339, string(o.text))
		return t, err == nil
	}
	t, ok := o.other.(time.Time)
	return t, ok
}

// maxDecodeDepth bounds the recursion of decode on an item of raw bytes. Stored JSON never nests so deep.
const maxDecodeDepth = 1000

// decode returns a field's value as expr-lang holds it.
func decode(value field.Value) any { return decodeAt(value, 0) }

func decodeAt(value field.Value, depth int) any {
	switch kind := value.Kind(); {
	case depth > maxDecodeDepth:
		return nil
	case kind == field.Bool:
		return bytes.Equal(value, []byte("true"))
	case kind == field.String:
		return string(value.Text())
	case kind == field.Number:
		return decodeNumber(value)
	case kind == field.Array:
		array := []any{}
		for elements := field.Enter(value, 0); elements.Next(); {
			array = append(array, decodeAt(elements.Value(), depth+1))
		}
		return array
	case kind == field.Object:
		object := map[string]any{}
		var buffer field.NameBuffer
		for members := field.Enter(value, 0); members.Next(); {
			object[string(members.Name(&buffer))] = decodeAt(members.Value(), depth+1)
		}
		return object
	}
	return nil
}

func decodeNumber(text []byte) any {
	n, ok := parseNumber(text)
	switch {
	case !ok:
		return nil
	case n.isWhole:
		return n.whole
	case n.long != nil || math.IsInf(n.float, 0): // A float64 would change it.
		return json.Number(text)
	}
	return n.float
}

var errNotBool = errors.New("the value is neither true nor false")

// truth takes nil for false, so that a flag which most events lack can stand alone in a condition.
func truth(value any) (bool, error) {
	holds, isBool := value.(bool)
	if !isBool && value != nil {
		return false, errNotBool
	}
	return holds, nil
}
