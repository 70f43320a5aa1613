package queue

import (
	"encoding/binary"
	"slices"
	"time"
)

// Meta is what an item carries beside its bytes. Neighbouring items that point
// to one Meta store it once.
type Meta struct {
	// Type and Tags are what the event was published with, if it was routed by them.
	Type string
	Tags []string
	// Hops counts the handlers that the event descends from.
	Hops int
	// Fanout is the product of how many events each of those handlers made of one. 0 stands for 1.
	Fanout int

	// Method, Path, Query and Header describe a request that is stored or relayed.
	Method, Path, Query string
	Header              map[string][]string
	// Sender is the name under which the inbox received the request.
	Sender string
	// Verified says that the request's signature was checked when it arrived.
	Verified bool
	// RecordID is the id of an inbox record that is no longer at its first position.
	RecordID uint64
	// Topic is the WebSub topic of an update.
	Topic string

	// Queued is when the item was replayed, resent or imported, in Unix nanoseconds.
	// It is 0 for an item that has waited since it arrived.
	Queued int64
	// Attempts counts the failures that were the item's own.
	Attempts int
	// Delivered is when a retained item was delivered, in Unix nanoseconds.
	Delivered int64
	// Rejection is set on dead letters.
	Rejection *Rejection
	// Deferral is set on an item that failed and waits in a deferred log.
	Deferral *Deferral
}

// Deferral says why an item was deferred.
type Deferral struct {
	// Since is when the item first failed, in Unix nanoseconds.
	Since int64
	// Status and Reason are those of its latest failure.
	Status int
	Reason string
	// Group names the part of the destination that is blocked, if that was the failure.
	Group string
}

// Rejection says why an item became a dead letter.
type Rejection struct {
	Time   time.Time
	Status int
	Reason string
}

// Clone returns a shallow copy to change. m may be nil.
func (m *Meta) Clone() *Meta {
	if m == nil {
		return new(Meta)
	}
	return new(*m)
}

// EditMeta gives each item an edited copy of its Meta. Neighbours that shared
// a Meta share the copy too, so it is still stored once.
func EditMeta(items []Item, edit func(*Meta)) {
	var original, edited *Meta
	for i := range items {
		if edited == nil || items[i].Meta != original {
			original = items[i].Meta
			edited = original.Clone()
			edit(edited)
		}
		items[i].Meta = edited
	}
}

// The numbers of an encoded Meta's fields. They are part of the disk format.
const (
	fieldEnd = iota
	fieldTag
	fieldHops
	fieldMethod
	fieldHeader
	fieldRejection
	fieldFanout
	fieldType
	fieldPath
	fieldQuery
	fieldSender
	fieldVerified
	fieldRecordID
	fieldTopic
	fieldQueued
	fieldAttempts
	fieldDelivered
	fieldDeferral
)

// appendMeta appends numbered fields and an end marker. Text is stored as its
// bytes, since a relayed header need not be UTF-8.
func appendMeta(dst []byte, m *Meta) []byte {
	if m == nil {
		return append(dst, fieldEnd)
	}
	dst = appendText(dst, fieldType, m.Type)
	for _, tag := range m.Tags {
		dst = AppendSized(append(dst, fieldTag), tag)
	}
	dst = appendNumber(dst, fieldHops, uint64(m.Hops))
	dst = appendNumber(dst, fieldFanout, uint64(m.Fanout))
	dst = appendText(dst, fieldMethod, m.Method)
	dst = appendText(dst, fieldPath, m.Path)
	dst = appendText(dst, fieldQuery, m.Query)
	dst = appendHeader(dst, m.Header)
	dst = appendText(dst, fieldSender, m.Sender)
	if m.Verified {
		dst = append(dst, fieldVerified)
	}
	dst = appendNumber(dst, fieldRecordID, m.RecordID)
	dst = appendText(dst, fieldTopic, m.Topic)
	dst = appendNumber(dst, fieldQueued, uint64(m.Queued))
	dst = appendNumber(dst, fieldAttempts, uint64(m.Attempts))
	dst = appendNumber(dst, fieldDelivered, uint64(m.Delivered))
	if r := m.Rejection; r != nil {
		dst = binary.AppendUvarint(append(dst, fieldRejection), uint64(r.Time.UnixNano()))
		dst = binary.AppendUvarint(dst, uint64(r.Status))
		dst = AppendSized(dst, r.Reason)
	}
	if d := m.Deferral; d != nil {
		dst = binary.AppendUvarint(append(dst, fieldDeferral), uint64(d.Since))
		dst = binary.AppendUvarint(dst, uint64(d.Status))
		dst = AppendSized(AppendSized(dst, d.Reason), d.Group)
	}
	return append(dst, fieldEnd)
}

func appendText(dst []byte, field byte, text string) []byte {
	if text == "" {
		return dst
	}
	return AppendSized(append(dst, field), text)
}

func appendNumber(dst []byte, field byte, n uint64) []byte {
	if n == 0 {
		return dst
	}
	return binary.AppendUvarint(append(dst, field), n)
}

func appendHeader(dst []byte, header map[string][]string) []byte {
	if len(header) == 0 {
		return dst
	}
	names := make([]string, 0, 32) // This many need no allocation.
	for name := range header {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		for _, value := range header[name] {
			dst = AppendSized(append(dst, fieldHeader), name)
			dst = AppendSized(dst, value)
		}
	}
	return dst
}

func (d *Decoder) meta() *Meta {
	var m *Meta
	for field := d.Byte(); field != fieldEnd; field = d.Byte() {
		if m == nil {
			m = new(Meta)
		}
		d.metaField(m, field)
	}
	return m
}

func (d *Decoder) metaField(m *Meta, field byte) {
	switch field {
	case fieldType:
		m.Type = string(d.Sized())
	case fieldTag:
		m.Tags = append(m.Tags, string(d.Sized()))
	case fieldHops:
		m.Hops = int(d.Uvarint())
	case fieldFanout:
		m.Fanout = int(d.Uvarint())
	case fieldMethod:
		m.Method = string(d.Sized())
	case fieldPath:
		m.Path = string(d.Sized())
	case fieldQuery:
		m.Query = string(d.Sized())
	case fieldHeader:
		if m.Header == nil {
			m.Header = map[string][]string{}
		}
		name := string(d.Sized())
		m.Header[name] = append(m.Header[name], string(d.Sized()))
	case fieldSender:
		m.Sender = string(d.Sized())
	case fieldVerified:
		m.Verified = true
	case fieldRecordID:
		m.RecordID = d.Uvarint()
	case fieldTopic:
		m.Topic = string(d.Sized())
	default:
		d.deliveryField(m, field)
	}
}

// deliveryField reads a field that says how an item's delivery has fared.
func (d *Decoder) deliveryField(m *Meta, field byte) {
	switch field {
	case fieldQueued:
		m.Queued = int64(d.Uvarint())
	case fieldAttempts:
		m.Attempts = int(d.Uvarint())
	case fieldDelivered:
		m.Delivered = int64(d.Uvarint())
	case fieldRejection:
		m.Rejection = &Rejection{time.Unix(0, int64(d.Uvarint())).UTC(), int(d.Uvarint()), string(d.Sized())}
	case fieldDeferral:
		m.Deferral = &Deferral{int64(d.Uvarint()), int(d.Uvarint()), string(d.Sized()), string(d.Sized())}
	default:
		d.Fail()
	}
}
