package jsonsource

import (
	"encoding/binary"
	"net/http"

	"github.com/cespare/xxhash/v2"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/gather"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
)

func (s source) publishBatch(w http.ResponseWriter, r *http.Request) error {
	body, err := s.Bodies.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	write := s.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	// The client draws a key for each batch, so a quick sum of the body is enough beside it.
	write.IDs = ingest.RequestIDs(r, binary.BigEndian.AppendUint64(nil, xxhash.Sum64(body.Bytes)))
	receipt, err := PublishBatch(write, r.PathValue("id"), body.Bytes)
	if err != nil {
		return err
	}
	server.WriteJSON(w, http.StatusAccepted, receipt)
	return nil
}

// PublishBatch reads each part of a batch as a body of its own, which is stored
// whole or refused whole. It returns once all that are stored are durable.
func PublishBatch(write *ingest.Write, queueID string, batch []byte) (gather.Receipt, error) {
	route, err := write.Queue(queueID)
	if err != nil {
		return gather.Receipt{}, err
	}
	mode, err := modeFor(route, "")
	if err != nil {
		return gather.Receipt{}, err
	}
	b := batchReader{write: write, route: route, mode: mode, queueID: queueID}
	ids := write.IDs
	err = b.read(batch)
	if fault.Is(err, fault.Forbidden) { // The queue's `indices` refuse some event, but not the other parts.
		write.Reset()
		b.findForbidden(batch)
		write.IDs = ids
		err = b.read(batch)
	}
	if err != nil {
		return gather.Receipt{}, err
	}
	if err := write.Commit(); err != nil {
		return gather.Receipt{}, err
	}
	return b.receipt, nil
}

// batchReader puts the items of many parts into shared blocks.
type batchReader struct {
	write     *ingest.Write
	route     *ingest.Route
	mode      split.Mode
	queueID   string
	forbidden map[int]error // by part
	receipt   gather.Receipt

	items []queue.Item // checked, but not yet added to the Write
	used  int          // the most that items has held
}

// read adds the parts to the Write, and makes the receipt.
func (b *batchReader) read(batch []byte) error {
	pooled := chunks.Get().(*[]queue.Item)
	b.items, b.used, b.receipt = (*pooled)[:0], 0, gather.Receipt{}
	defer func() {
		clear(b.items[:b.used])
		*pooled = b.items[:0]
		chunks.Put(pooled)
	}()
	for n := 0; len(batch) > 0; n++ {
		if n == gather.MaxParts {
			return fault.New(fault.TooLarge, "a batch may have %d parts; send fewer at once", gather.MaxParts)
		}
		part, rest, err := gather.Cut(batch)
		if err != nil {
			return err
		}
		batch = rest
		kept, refusal := b.check(n, part)
		switch {
		case refusal != nil:
			f := fault.From(refusal)
			b.receipt.Refused = append(b.receipt.Refused, gather.Refusal{Part: n, Code: f.Code, Message: f.Message})
		case !kept:
			err = b.addLong(part)
		case len(b.items) >= chunk:
			err = b.flush()
		}
		if err != nil {
			return err
		}
	}
	return b.flush()
}

// findForbidden tries each part on its own, because an event's index is known only once the Write has shaped it.
// It leaves the Write empty, and leaves other mistakes to read.
func (b *batchReader) findForbidden(batch []byte) {
	b.forbidden = map[int]error{}
	for n := 0; len(batch) > 0 && n < gather.MaxParts; n++ {
		part, rest, err := gather.Cut(batch)
		if err != nil {
			return
		}
		batch = rest
		if _, err := Add(b.write, b.route, b.mode, part); fault.Is(err, fault.Forbidden) {
			b.forbidden[n] = err
		}
		b.write.Reset()
	}
}

// check reads the whole of part n, and keeps its items unless they are too many to hold at once.
func (b *batchReader) check(n int, part []byte) (kept bool, err error) {
	if err := b.forbidden[n]; err != nil {
		return false, err
	}
	if err := refuseMisdirected(b.queueID, b.route.Input().Format, "", part); err != nil {
		return false, err
	}
	scanner := newScanner(b.route, b.mode, part)
	start := len(b.items)
	for kept = true; ; kept = false {
		b.items, err = scanner.Next(b.items[:start], chunk)
		b.used = max(b.used, len(b.items))
		if err == nil {
			err = b.route.Check(b.items[start:])
		}
		if err != nil || len(b.items)-start < chunk {
			break
		}
	}
	if err != nil || !kept {
		b.items = b.items[:start]
	}
	return kept, err
}

// addLong adds a part that check has passed but not kept.
func (b *batchReader) addLong(part []byte) error {
	if err := b.flush(); err != nil {
		return err
	}
	n, err := Add(b.write, b.route, b.mode, part)
	b.receipt.Accepted += n
	return err
}

func (b *batchReader) flush() error {
	items := b.items
	b.items = items[:0]
	b.receipt.Accepted += len(items)
	return b.write.Add(b.route, items)
}
