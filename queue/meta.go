package queue

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"
)

// Field numbers of an encoded Meta, part of the disk format.
const (
	fieldEnd = iota
	fieldTag
	fieldHops
	fieldMethod
	fieldHeader
	fieldRejection
	fieldSpread
)

// appendMeta appends numbered fields and an end marker. Text is stored as its
// bytes, since a relayed header need not be UTF-8.
func appendMeta(dst []byte, m *Meta) []byte {
	if m == nil {
		return append(dst, fieldEnd)
	}
	for _, tag := range m.Tags {
		dst = appendSized(append(dst, fieldTag), tag)
	}
	if m.Hops != 0 {
		dst = binary.AppendUvarint(append(dst, fieldHops), uint64(m.Hops))
	}
	if m.Spread != 0 {
		dst = binary.AppendUvarint(append(dst, fieldSpread), uint64(m.Spread))
	}
	if m.Method != "" {
		dst = appendSized(append(dst, fieldMethod), m.Method)
	}
	if len(m.Header) > 0 {
		for _, name := range slices.Sorted(maps.Keys(m.Header)) {
			for _, value := range m.Header[name] {
				dst = appendSized(appendSized(append(dst, fieldHeader), name), value)
			}
		}
	}
	if r := m.Rejection; r != nil {
		dst = binary.AppendUvarint(append(dst, fieldRejection), uint64(r.Time.UnixNano()))
		dst = appendSized(binary.AppendUvarint(dst, uint64(r.Status)), r.Reason)
	}
	return append(dst, fieldEnd)
}

func (d *decoder) meta() *Meta {
	var m *Meta
	for field := d.byte(); field != fieldEnd; field = d.byte() {
		if m == nil {
			m = new(Meta)
		}
		switch field {
		case fieldTag:
			m.Tags = append(m.Tags, string(d.sized()))
		case fieldHops:
			m.Hops = int(d.uvarint())
		case fieldSpread:
			m.Spread = int(d.uvarint())
		case fieldMethod:
			m.Method = string(d.sized())
		case fieldHeader:
			if m.Header == nil {
				m.Header = map[string][]string{}
			}
			name := string(d.sized())
			m.Header[name] = append(m.Header[name], string(d.sized()))
		case fieldRejection:
			m.Rejection = &Rejection{time.Unix(0, int64(d.uvarint())).UTC(), int(d.uvarint()), string(d.sized())}
		default:
			d.fail()
		}
	}
	return m
}

// WithRejection returns a copy of m, which may be nil, with another Rejection.
func (m *Meta) WithRejection(r *Rejection) *Meta {
	var changed Meta
	if m != nil {
		changed = *m
	}
	changed.Rejection = r
	return &changed
}
