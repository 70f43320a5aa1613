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
	pooled := chunks.Get().(*[]queue.Item)
	b := batchReader{write: write, route: route, mode: mode, items: (*pooled)[:0]}
	defer func() {
		clear(b.items[:b.used])
		*pooled = b.items[:0]
		chunks.Put(pooled)
	}()
	if err := b.read(batch); err != nil {
		return gather.Receipt{}, err
	}
	if err := write.Commit(); err != nil {
		return gather.Receipt{}, err
	}
	return b.receipt, nil
}

// batchReader puts the items of many parts into shared blocks.
type batchReader struct {
	write   *ingest.Write
	route   *ingest.Route
	mode    split.Mode
	receipt gather.Receipt

	items []queue.Item // checked, but not yet added to the Write
	used  int          // the most that items has held
}

func (b *batchReader) read(batch []byte) error {
	for n := 0; len(batch) > 0; n++ {
		if n == gather.MaxParts {
			return fault.New(fault.TooLarge, "a batch may have %d parts; send fewer at once", gather.MaxParts)
		}
		part, rest, err := gather.Cut(batch)
		if err != nil {
			return err
		}
		batch = rest
		kept, refusal := b.check(part)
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

// check reads a whole part, and keeps its items unless they are too many to hold at once.
func (b *batchReader) check(part []byte) (kept bool, err error) {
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
