package queue

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is returned for bytes that no release of Bulkhub wrote.
var ErrMalformed = errors.New("malformed stored data")

// decoder reads fields off a slice. After the first failure it is empty and
// returns zeros, so a caller checks err once, at the end.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail() { d.rest, d.err = nil, ErrMalformed }

func (d *decoder) uvarint() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) byte() byte {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

// sized reads what appendSized wrote.
func (d *decoder) sized() []byte { return d.take(d.uvarint()) }

func appendSized[T string | []byte](dst []byte, v T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}
