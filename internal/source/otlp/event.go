package otlp

import (
	"cmp"
	"encoding/hex"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// flushBytes is how much of a request's events is gathered before they are added to the write.
	flushBytes = 512 << 10
	// maxEventBytes is the most that the events of one request may take. Each repeats its resource and its scope, so a
	// small body could otherwise become gigabytes.
	maxEventBytes = 256 << 20
)

var errTooManyBytes = fault.New(fault.TooLarge,
	"as events, each with its resource and scope, the records of this request take more than %s, "+
		"or their attribute names more than %s; send smaller batches",
	humanize.IBytes(maxEventBytes), humanize.IBytes(maxNameBytes))

// eventWriter turns records into events. Its buffers are reused.
type eventWriter struct {
	attributes attributeWriter
	arrival    pcommon.Timestamp
	add        func([]queue.Item) error

	origin  []byte // the resource and the scope, which end each of their events
	data    []byte
	items   []queue.Item // they point into data
	flushed int          // bytes
}

var eventWriters = sync.Pool{New: func() any { return new(eventWriter) }}

// writeEvents gives add an event for each record, some at a time. Add must not keep them.
func writeEvents(logs plog.Logs, add func([]queue.Item) error) error {
	w := eventWriters.Get().(*eventWriter)
	w.arrival = pcommon.NewTimestampFromTime(time.Now())
	w.add = add
	w.flushed = 0
	w.attributes.nameBytes = 0
	for _, ofResource := range logs.ResourceLogs().All() {
		if err := w.writeResource(ofResource); err != nil {
			return err
		}
	}
	if err := w.flush(); err != nil {
		return err
	}
	w.add = nil
	if cap(w.data)+cap(w.origin) <= 4*flushBytes {
		eventWriters.Put(w)
	}
	return nil
}

func (w *eventWriter) writeResource(logs plog.ResourceLogs) error {
	w.origin = append(w.origin[:0], `,"resource":`...)
	w.origin = w.attributes.appendObject(w.origin, logs.Resource().Attributes())
	resourceEnd := len(w.origin)
	for _, ofScope := range logs.ScopeLogs().All() {
		w.origin = w.appendScope(w.origin[:resourceEnd], ofScope.Scope())
		w.origin = append(w.origin, '}')
		for _, record := range ofScope.LogRecords().All() {
			if err := w.writeRecord(record); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *eventWriter) appendScope(dst []byte, scope pcommon.InstrumentationScope) []byte {
	dst = append(dst, `,"instrumentationScope":{"name":`...)
	dst = appendText(dst, scope.Name())
	if version := scope.Version(); version != "" {
		dst = append(dst, `,"version":`...)
		dst = appendText(dst, version)
	}
	if scope.Attributes().Len() > 0 {
		dst = append(dst, `,"attributes":`...)
		dst = w.attributes.appendObject(dst, scope.Attributes())
	}
	return append(dst, '}')
}

func (w *eventWriter) writeRecord(record plog.LogRecord) error {
	start := len(w.data)
	w.data = w.appendRecord(w.data, record)
	w.data = append(w.data, w.origin...)
	w.items = append(w.items, queue.Item{Kind: queue.JSON, Data: w.data[start:len(w.data):len(w.data)]})
	switch {
	case w.attributes.isOverLimit() || w.flushed+len(w.data) > maxEventBytes:
		return errTooManyBytes
	case len(w.data) >= flushBytes:
		return w.flush()
	}
	return nil
}

func (w *eventWriter) appendRecord(dst []byte, record plog.LogRecord) []byte {
	timestamp := cmp.Or(record.Timestamp(), record.ObservedTimestamp(), w.arrival)
	dst = append(dst, `{"@timestamp":"`...)
	dst = timestamp.AsTime().AppendFormat(dst, time.RFC3339Nano)
	dst = append(dst, `","severity":{"text":`...)
	dst = appendText(dst, record.SeverityText())
	dst = append(dst, `,"number":`...)
	dst = strconv.AppendInt(dst, int64(record.SeverityNumber()), 10)
	dst = append(dst, `},"body":`...)
	dst = appendAsString(dst, record.Body())
	if name := record.EventName(); name != "" {
		dst = append(dst, `,"eventName":`...)
		dst = appendText(dst, name)
	}
	if id := record.TraceID(); !id.IsEmpty() {
		dst = append(dst, `,"traceId":"`...)
		dst = append(hex.AppendEncode(dst, id[:]), '"')
	}
	if id := record.SpanID(); !id.IsEmpty() {
		dst = append(dst, `,"spanId":"`...)
		dst = append(hex.AppendEncode(dst, id[:]), '"')
	}
	dst = append(dst, `,"attributes":`...)
	return w.attributes.appendObject(dst, record.Attributes())
}

func (w *eventWriter) flush() error {
	err := w.add(w.items)
	w.flushed += len(w.data)
	clear(w.items)
	w.items = w.items[:0]
	w.data = w.data[:0]
	return err
}
