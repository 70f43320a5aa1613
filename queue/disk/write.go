package disk

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/bulkhub/bulkhub/queue"
)

// maxCompressed is the largest block that is compressed, which takes as much memory again.
const maxCompressed = 32 << 20

// Append implements queue.Log. Dead letters, deferred items and a feature's side logs may use the reserved room.
func (h *handle) Append(blocks []*queue.Block) queue.Commit {
	owner, side, isSide := strings.Cut(h.options.Name, "/")
	reserved := isSide && (side == "dead" || strings.HasPrefix(side, "deferred") || strings.HasPrefix(owner, "."))
	return h.backend.Write(queue.Write{Appends: []queue.Append{{Log: h, Blocks: blocks}}, Reserved: reserved})
}

// Write implements queue.Writer. The whole Write is in one frame of the journal.
func (b *Backend) Write(w queue.Write) queue.Commit {
	if err := awaitSlowPaths(w); err != nil {
		refused := new(request)
		refused.refuse(err)
		return refused
	}
	b.journal.awaitCheckpoints()
	if w.Reserved {
		return &reservedCommit{backend: b, write: w, first: b.start(w)}
	}
	return b.start(w)
}

func (b *Backend) start(w queue.Write) *request {
	r := &request{class: publishing}
	if w.Reserved {
		r.class = moving
	}
	if err := b.prepare(r, w); err != nil {
		r.refuse(err)
	} else {
		b.journal.submit(r)
	}
	return r
}

// Wait implements queue.Commit.
func (r *request) Wait() (queue.Mark, error) {
	<-r.done
	return r.at, unavailable(r.err)
}

// reservedCommit is a Write that is tried again if a checkpoint makes room for it on a full disk.
type reservedCommit struct {
	backend *Backend
	write   queue.Write
	first   *request
	once    sync.Once
	last    *request
}

// Wait implements queue.Commit.
func (c *reservedCommit) Wait() (queue.Mark, error) {
	c.once.Do(func() {
		c.last = c.first
		<-c.first.done
		if diskFull(c.first.err) && c.backend.journal.awaitFreeFile() {
			c.last = c.backend.start(c.write)
		}
	})
	return c.last.Wait()
}

// prepare fills a request, and counts its appends as in progress.
func (b *Backend) prepare(r *request, w queue.Write) error {
	appends := make([]pendingAppend, len(w.Appends))
	compress := w.Reserved || b.journal.slow.Load()
	for i, a := range w.Appends {
		h, ok := a.Log.(*handle)
		if !ok || h.backend != b {
			return fmt.Errorf("a %T is not one of this back end's logs", a.Log)
		}
		behind, err := h.startAppend(w.Reserved)
		if err != nil {
			return err
		}
		appends[i] = pendingAppend{log: h.log, blocks: a.Blocks}
		r.appends = appends[:i+1]
		compress = compress || behind
	}
	for i := range appends {
		appends[i].pack(compress)
	}
	if !w.Reserved {
		if err := b.admit(appends); err != nil {
			return err
		}
	}
	for i := range appends {
		appends[i].log.charge(appends[i].size)
	}
	r.charged = true
	if source, ok := w.Source.(*handle); ok && source.backend == b {
		r.changes = []*change{source.settlement(w.Settled)}
	}
	return nil
}

// startAppend counts an append as in progress, and reports whether the log's
// reader is so far behind that the items will probably be copied to a segment.
func (h *handle) startAppend(reserved bool) (behind bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return false, errClosed
	}
	if h.failure != nil && !reserved {
		return false, h.failure
	}
	h.appending++
	return h.end.Sub(h.cursor.Settled()).Bytes > uint64((keptFiles-1)*h.backend.journal.fileSize), nil
}

func (l *log) settlement(spans []queue.Span) *change {
	added := new(queue.Cursor)
	for _, s := range spans {
		added.Settle(s)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.changeLocked(added)
	c.kind = settled
	return c
}

// pendingAppend is one log's part of a request.
type pendingAppend struct {
	log    *log
	blocks []*queue.Block
	size   int64
}

// pack compresses the blocks where that pays, and adds up their size. An item that is delivered
// in a moment is not worth it. A huge block is, because a copy to a segment leaves it as it is.
func (a *pendingAppend) pack(compress bool) {
	shared := true // a.blocks is still the caller's
	for i, b := range a.blocks {
		if size := len(b.Payload); size <= maxCompressed && (compress || size > hugeBlock) {
			b = b.Compressed()
		}
		if b != a.blocks[i] {
			if shared {
				a.blocks, shared = slices.Clone(a.blocks), false
			}
			a.blocks[i] = b
		}
		a.size += storedSize(int64(len(b.Payload)))
	}
}

// admit checks that each volume has room for its logs' copies, and the data folder for the journal's.
func (b *Backend) admit(appends []pendingAppend) error {
	var home, largest int64
	var elsewhere map[*volume]int64
	for _, a := range appends {
		largest = max(largest, a.size)
		if a.log.volume == b.home {
			home += a.size
			continue
		}
		if elsewhere == nil {
			elsewhere = map[*volume]int64{}
		}
		elsewhere[a.log.volume] += a.size
	}
	for v, bytes := range elsewhere {
		if err := v.admit(bytes); err != nil {
			return err
		}
	}
	return b.home.admit(max(home, largest))
}
