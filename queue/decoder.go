package queue

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is returned for bytes that no release of Bulkhub wrote.
var ErrMalformed = errors.New("malformed stored data")

// Decoder reads stored fields off a slice. After the first failure it is empty
// and returns zeros, so a caller checks Err once, at the end.
type Decoder struct {
	// Rest is what has not been read.
	Rest []byte
	// Err is nil or ErrMalformed.
	Err error
}

// Fail marks the data as malformed.
func (d *Decoder) Fail() { d.Rest, d.Err = nil, ErrMalformed }

// Uvarint reads what binary.AppendUvarint wrote.
func (d *Decoder) Uvarint() uint64 {
	v, n := binary.Uvarint(d.Rest)
	if n <= 0 {
		d.Fail()
		return 0
	}
	d.Rest = d.Rest[n:]
	return v
}

// Take reads n bytes, without copying them.
func (d *Decoder) Take(n uint64) []byte {
	if n > uint64(len(d.Rest)) {
		d.Fail()
		return nil
	}
	b := d.Rest[:n:n]
	d.Rest = d.Rest[n:]
	return b
}

// Byte reads one byte.
func (d *Decoder) Byte() byte {
	if b := d.Take(1); b != nil {
		return b[0]
	}
	return 0
}

// Sized reads what AppendSized wrote.
func (d *Decoder) Sized() []byte { return d.Take(d.Uvarint()) }

// Mark reads what AppendMark wrote.
func (d *Decoder) Mark() Mark { return Mark{d.Uvarint(), d.Uvarint()} }

// AppendSized appends a length, as a uvarint, and then the bytes.
func AppendSized[T string | []byte](dst []byte, v T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}

// AppendMark appends a mark's items and bytes, as uvarints.
func AppendMark(dst []byte, m Mark) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, m.Items), m.Bytes)
}
