package script

import (
	"math/big"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dop251/goja"
)

const maxSafeInteger = 1<<53 - 1

// decode turns valid JSON into a value of vm. It stands in for the engine's
// JSON.parse, which rounds big integers, replaces lone surrogates and is slow.
func decode(vm *goja.Runtime, data []byte) goja.Value {
	d := decoder{vm: vm, rest: string(data)}
	return d.value()
}

type decoder struct {
	vm   *goja.Runtime
	rest string
}

// peek returns the first byte of the next value or closing bracket. In valid
// JSON, commas and colons say nothing.
func (d *decoder) peek() byte {
	for {
		if c := d.rest[0]; c > ' ' && c != ',' && c != ':' {
			return c
		}
		d.rest = d.rest[1:]
	}
}

func (d *decoder) take(n int) string {
	text := d.rest[:n]
	d.rest = d.rest[n:]
	return text
}

func (d *decoder) value() goja.Value {
	switch d.peek() {
	case '{':
		object := d.vm.NewObject()
		for d.take(1); d.peek() != '}'; {
			key := d.text().String()
			// Defined and not set, so that "__proto__" is a key like any other.
			_ = object.DefineDataProperty(key, d.value(), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_TRUE)
		}
		d.take(1)
		return object
	case '[':
		var items []any
		for d.take(1); d.peek() != ']'; {
			items = append(items, d.value())
		}
		d.take(1)
		return d.vm.NewArray(items...)
	case '"':
		return d.text()
	case 't':
		d.take(len("true"))
		return d.vm.ToValue(true)
	case 'f':
		d.take(len("false"))
		return d.vm.ToValue(false)
	case 'n':
		d.take(len("null"))
		return goja.Null()
	}
	return d.number()
}

func (d *decoder) number() goja.Value {
	text := d.take(len(d.rest) - len(strings.TrimLeft(d.rest, "0123456789+-.eE")))
	f, _ := strconv.ParseFloat(text, 64) // out of range is an infinity, as in JavaScript
	if (f > maxSafeInteger || f < -maxSafeInteger) && !strings.ContainsAny(text, ".eE") {
		n, _ := new(big.Int).SetString(text, 10)
		return d.vm.ToValue(n)
	}
	return d.vm.ToValue(f)
}

func (d *decoder) text() goja.Value {
	d.take(1)
	if plain := d.rest[:strings.IndexByte(d.rest, '"')]; !strings.Contains(plain, `\`) {
		d.take(len(plain) + 1)
		return d.vm.ToValue(plain)
	}
	var units []uint16
	for {
		r, n := utf8.DecodeRuneInString(d.rest)
		d.take(n)
		switch r {
		case '"':
			return goja.StringFromUTF16(units)
		case '\\':
			units = append(units, d.escape())
		default:
			units = utf16.AppendRune(units, r)
		}
	}
}

func (d *decoder) escape() uint16 {
	letter := d.take(1)
	if letter == "u" {
		unit, _ := strconv.ParseUint(d.take(4), 16, 16)
		return uint16(unit)
	}
	return uint16("\"\\/\b\f\n\r\t"[strings.Index(`"\/bfnrt`, letter)])
}
