package intake

import (
	"encoding/binary"
	"net/http"

	"github.com/cespare/xxhash/v2"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/gather"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// BatchRoute returns POST /queues/{id}/_batch, which package client calls.
func BatchRoute(e *engine.Engine, bodies *server.Bodies) server.Route {
	return server.Route{Pattern: "POST /queues/{id}/_batch", Access: server.Publish, Handle: func(w http.ResponseWriter, r *http.Request) error {
		body, err := bodies.Read(w, r)
		if err != nil {
			return err
		}
		defer body.Release()
		// The client draws a key for each batch, so a quick sum of the body is enough beside it.
		sum := binary.BigEndian.AppendUint64(nil, xxhash.Sum64(body.Bytes))
		receipt, err := PublishBatch(e, r.PathValue("id"), body.Bytes, IDsFor(r, sum))
		if err == nil {
			server.WriteJSON(w, http.StatusAccepted, receipt)
		}
		return err
	}}
}

// PublishBatch reads each part of a batch as a body of its own, which is stored
// whole or refused whole. It returns once all that are stored are durable.
func PublishBatch(e *engine.Engine, id string, batch []byte, ids IDs) (gather.Receipt, error) {
	q, config, err := Target(e, id)
	if err != nil {
		return gather.Receipt{}, err
	}
	pooled := chunks.Get().(*[]queue.Item)
	b := batchReader{queue: q, config: config, ids: ids, items: (*pooled)[:0]}
	defer func() {
		b.publication.Abort()
		clear(b.items[:b.used])
		*pooled = b.items[:0]
		chunks.Put(pooled)
	}()
	if b.mode, err = split.ModeFor(config, ""); err == nil {
		err = b.read(batch)
	}
	if err == nil {
		err = b.publication.Commit()
	}
	if err != nil {
		return gather.Receipt{}, err
	}
	return b.receipt, nil
}

// batchReader puts the items of many parts into shared blocks.
type batchReader struct {
	queue       *engine.Queue
	config      *schema.Queue
	mode        split.Mode
	ids         IDs
	publication engine.Publication
	receipt     gather.Receipt

	items    []queue.Item // checked, but not yet in the publication
	used     int          // the most that items has held
	accepted bool         // the queue takes the kind of item that the mode gives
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
		switch kept, refusal := b.check(part); {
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
	scanner := split.NewScanner(b.mode, part)
	scanner.ObjectsOnly = b.config.Format == schema.Elasticsearch
	start := len(b.items)
	for kept = true; ; kept = false {
		b.items, err = scanner.Next(b.items[:start], chunk)
		b.used = max(b.used, len(b.items))
		if err == nil && !b.accepted && len(b.items) > start {
			err = engine.Accepts(b.config, &b.items[start])
			b.accepted = err == nil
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
	for scanner := split.NewScanner(b.mode, part); ; {
		err := b.flush()
		if err == nil {
			b.items, err = scanner.Next(b.items, chunk)
		}
		if err != nil || len(b.items) == 0 {
			return err
		}
	}
}

func (b *batchReader) flush() error {
	items := b.items
	if len(items) == 0 {
		return nil
	}
	b.items = items[:0]
	b.receipt.Accepted += len(items)
	b.ids.Stamp(items)
	return b.publication.Add(items, b.queue)
}
