package bodies

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// Large bodies together may hold max_request_size, or leastBudget if that is
	// more. Small ones have a reserve on top, so that large ones cannot shut them out.
	leastBudget  = 32 << 20
	smallReserve = 16 << 20
	smallBody    = 1 << 20
	// tinyBody is never refused: it costs less than its connection, and those are limited.
	tinyBody = 4 << 10
	// ordinaryTraffic is how much other bodies may hold while the largest body still fits.
	ordinaryTraffic = smallReserve / 2

	// An upload has stalled when it takes longer than stalledAfter to send minRate bytes.
	stalledAfter = time.Second
	// patience is how long a body waits for memory that other uploads hold, looking again every retryEvery.
	patience   = 3 * time.Second
	retryEvery = 20 * time.Millisecond
)

// Budget bounds the memory that request bodies hold together. It takes no body before SetLimit.
type Budget struct {
	limit, held atomic.Int64

	mu        sync.Mutex
	uploads   map[*upload]struct{} // the bodies that are still arriving
	waiting   []*upload            // those of them that wait for memory, in order
	lastSweep time.Time
}

// SetLimit sets the size of the largest body, after decompression.
func (b *Budget) SetLimit(bytes int64) { b.limit.Store(bytes) }

// claim is a body's request for more memory.
type claim struct {
	more   int64
	own    int64   // what its request holds already
	length int64   // the body's length, as far as it is known
	upload *upload // nil if the body has arrived
}

// charge adds a claim to what is held. If there is no room, it cuts off stalled uploads and waits for theirs.
func (b *Budget) charge(c claim) error {
	if b.tryCharge(c) {
		return nil
	}
	if c.upload != nil {
		b.beginWait(c.upload)
		defer b.endWait(c.upload)
	}
	for began := time.Now(); time.Since(began) < patience; {
		b.cutOffStalled()
		mayWait := b.mayWait(c.upload)
		if mayWait {
			time.Sleep(retryEvery)
		}
		if b.tryCharge(c) {
			return nil
		}
		if !mayWait {
			break
		}
	}
	return fault.New(fault.Overloaded, "too many large requests are in progress; try again, with fewer at once")
}

func (b *Budget) tryCharge(c claim) bool {
	budget := max(b.limit.Load(), leastBudget)
	small := c.length <= smallBody
	if small {
		budget += smallReserve
	}
	for {
		held := b.held.Load()
		fits := held+c.more <= budget || held-c.own <= ordinaryTraffic || c.own+c.more <= 2*tinyBody
		if !fits {
			return false
		}
		if b.held.CompareAndSwap(held, held+c.more) {
			return true
		}
	}
}

// cutOffStalled ends the uploads that have stalled. However many bodies wait, it looks once in retryEvery.
func (b *Budget) cutOffStalled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if now.Sub(b.lastSweep) < retryEvery {
		return
	}
	b.lastSweep = now
	for u := range b.uploads {
		u.cutOffIfStalled(now)
	}
}

// mayWait reports whether waiting can bring memory. It can while some upload is arriving, since that one
// will end or stall. If all uploads wait for each other's memory, all but the first give up, so that it gets theirs.
func (b *Budget) mayWait(own *upload) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	someArriving := len(b.uploads) > len(b.waiting)
	return someArriving || len(b.waiting) > 1 && b.waiting[0] == own
}

func (b *Budget) beginWait(u *upload) {
	u.stallsAt.Store(nil) // The wait is not the client's fault.
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, u)
}

func (b *Budget) endWait(u *upload) {
	u.restartClock()
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.waiting, u)
	b.waiting = slices.Delete(b.waiting, at, at+1)
}

func (b *Budget) beginUpload(w http.ResponseWriter, body io.Reader) *upload {
	u := &upload{body: body, control: http.NewResponseController(w), began: time.Now()}
	u.restartClock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.uploads == nil {
		b.uploads = map[*upload]struct{}{}
	}
	b.uploads[u] = struct{}{}
	return u
}

// endUpload reports whether the upload was cut off. After it, nothing touches the upload's connection.
func (b *Budget) endUpload(u *upload) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.uploads, u)
	return u.cutOff.Load()
}
