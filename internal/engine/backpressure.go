package engine

import (
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// awaitReaders gives the subqueues' delivery loops a moment to catch up, where that makes both sides faster.
// The waits for all of them end at one deadline.
func (t *Transaction) awaitReaders() {
	longest := queue.MaxBackpressure(t.parts[0].amount().Bytes)
	if longest == 0 {
		return
	}
	deadline := time.Now().Add(longest)
	for i := range t.parts {
		for _, sub := range t.parts[i].subs {
			if w := sub.worker.Load(); w != nil {
				w.AwaitReader(deadline)
			}
		}
	}
}
