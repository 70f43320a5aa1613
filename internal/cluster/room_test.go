package cluster

import (
	"errors"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func appendReserved(b *Backend, log queue.Log, texts ...string) error {
	appends := []queue.Append{{Log: log, Blocks: queuetest.Blocks(texts...)}}
	_, err := queue.Submit(b, queue.Write{Appends: appends, Reserved: true}).Wait()
	return err
}

// fill appends ever smaller items until none fits, and returns those that did.
func (c *cluster) fill(log queue.Log) (stored []string) {
	for size := 64 << 10; size > 0; {
		text := queuetest.Noise(len(stored), size)
		_, err := log.Append(queuetest.Blocks(text)).Wait()
		switch {
		case err == nil:
			stored = append(stored, text)
		case errors.Is(err, errFull):
			size /= 8
		default:
			c.Error(err)
			return stored
		}
	}
	return stored
}

func TestPublishersOnEveryNodeLeaveTheReserve(t *testing.T) {
	t.Parallel()
	const maxBytes = 2 << 20
	c := newCluster(t)
	a := c.node()
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = maxBytes })
	var publishers sync.WaitGroup
	for _, node := range []*Backend{a, c.node()} {
		for _, name := range []string{"q", "q.2", "q/retained"} {
			log := c.log(node, name)
			publishers.Go(func() { c.fill(log) })
		}
	}
	publishers.Wait()
	info, err := a.data.info(t.Context())
	c.must(err)
	// The other node may have had one message on its way.
	if over := int64(info.State.Bytes) - (maxBytes - reserveOf(maxBytes)); over < -1<<10 || over > 65<<10 {
		t.Errorf("publishers stopped %d bytes beyond their limit", over)
	}
	if space := a.Spaces()[0]; space.Free > 1<<10 || space.Total != maxBytes/4*3 || space.Refusal == nil {
		t.Errorf("the space is %+v", space)
	}
	for _, name := range []string{"q/dead", "q/deferred-3", ".inbox/journal"} {
		queuetest.Append(t, c.log(a, name), queuetest.Noise(1, 32<<10))
	}
}

// Retained data is deleted for as long as space is low, so an old report would cost all of it.
func TestSpaceIsLowOnlyUntilRoomIsMade(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = 1 << 20 })
	log := c.log(a, "q")
	defer queuetest.Hold(t, a, "q", nil)()
	c.fill(log)
	if space := a.Spaces()[0]; !space.Low {
		t.Errorf("a full stream's space is %+v", space)
	}
	c.settleAll(log)
	if space := a.Spaces()[0]; space.Low {
		t.Errorf("a drained stream's space is %+v", space)
	}
}

func TestDeadLettersThatFillTheStreamCanBeReplayed(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = 2 << 20 })
	log, dead := c.log(a, "q"), c.log(a, "q/dead")
	defer queuetest.Hold(t, a, "q", nil)()
	letters := c.fill(dead)
	backlog, err := queue.OpenBacklog(dead, queue.BacklogEvents{})
	c.must(err)
	defer backlog.Close()
	for range letters {
		items, err := backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: 1, Bytes: 1 << 20})
		c.must(err)
		_, err = queuetest.Move(a, backlog, dead, log, items)
		c.must(err)
	}
	c.wantWaiting(log, letters...)
	c.wantWaiting(dead)
}

func TestFullStreamRefusesAndDrains(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	log := c.log(a, "q")
	defer queuetest.Hold(t, a, "q", nil)()
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = 1 << 20 })
	var stored []string
	for size := 200 << 10; size > 0; { // Until not even an empty record fits.
		text := queuetest.Noise(len(stored), size)
		// Reserved writes fill the stream to its very end.
		err := appendReserved(a, log, text)
		if err == nil {
			stored = append(stored, text)
			continue
		}
		if !errors.Is(err, errFull) || a.Ready() == nil {
			t.Fatalf("a full stream gave %v, and Ready %v", err, a.Ready())
		}
		size /= 8
	}
	c.wantWaiting(log, stored...)
	c.settleAll(log)
	testkit.Eventually(t, "room", func() bool {
		_, err := log.Append(queuetest.Blocks(stored[0])).Wait()
		return err == nil
	})
	testkit.Eventually(t, "readiness", func() bool { return a.Ready() == nil })
	c.wantWaiting(log, stored[0])
}

func TestItemThatDoesNotFitLeavesTheRoomToOthers(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = 4 << 20 })
	log, other := c.log(a, "q"), c.log(a, "other")
	for range 2 { // Its publisher tries again.
		if _, err := log.Append(queuetest.Blocks(queuetest.Noise(1, 6<<20))).Wait(); !errors.Is(err, errFull) {
			t.Fatalf("an item that is larger than the stream gave %v", err)
		}
	}
	fits := queuetest.Noise(2, 2500<<10)
	queuetest.Append(t, other, fits)
	queuetest.Append(t, log, "small")
	c.wantWaiting(other, fits)
	c.wantWaiting(log, "small")
}
