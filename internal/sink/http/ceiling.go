package httpsink

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
)

// bodyCeiling limits bodies for a destination that hangs up on large ones, in
// place of a 413. A hang-up may mean anything, so it blames no item: the body
// is halved for the retry, and creeps back with each answer. Concurrent
// updates may overwrite one another, which costs one more attempt at worst.
type bodyCeiling struct{ bytes atomic.Int64 } // 0: none

// lowestCeiling is under the limits that servers commonly have, and costs little speed.
const lowestCeiling = 512 << 10

func (c *bodyCeiling) limit(configured int) int {
	if n := c.bytes.Load(); n > 0 {
		return min(configured, int(n))
	}
	return configured
}

func (c *bodyCeiling) failed(err error, size int) {
	op, _ := errors.AsType[*net.OpError](err)
	broke := op != nil && (op.Op == "read" || op.Op == "write" || op.Op == "writev")
	hungUp := broke || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if hungUp && size > lowestCeiling {
		c.bytes.Store(int64(max(size/2, lowestCeiling)))
	}
}

func (c *bodyCeiling) answered() {
	if n := c.bytes.Load(); n > 1<<30 {
		c.bytes.Store(0)
	} else if n > 0 {
		c.bytes.Store(n + n/256)
	}
}
