package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func (c *cluster) wantWaiting(log queue.Log, want ...string) {
	c.Helper()
	if got := queuetest.Waiting(c, log); !slices.Equal(got, want) {
		c.Fatalf("%d items wait, want %d: got %.20q, want %.20q", len(got), len(want), got, want)
	}
}

func (c *cluster) settleAll(log queue.Log) {
	c.Helper()
	cursor, err := log.Cursor()
	c.must(err)
	cursor.Settle(queue.Span{To: log.End()})
	c.must(log.SaveCursor(cursor, true))
}

func (c *cluster) editStream(s *stream, edit func(*jetstream.StreamConfig)) {
	c.Helper()
	info, err := s.handle.Info(c.Context())
	c.must(err)
	config := info.Config
	edit(&config)
	c.must(s.update(config))
}

func draftOf(texts ...string) draft {
	blocks := queuetest.Blocks(texts...)
	return newDraft(appendMode{}, blocks, encodeBlocks(nil, blocks), 0)
}

// publishUnguarded stores a message whatever the log's tail is.
func (c *cluster) publishUnguarded(b *Backend, log string, l label, data []byte) {
	c.Helper()
	_, err := b.data.publish(write{name: log, header: nats.Header{headerPlace: {l.String()}}, data: data})
	c.must(err)
}

func TestNodesThatRaceToAppendEachKeepTheirOrder(t *testing.T) {
	t.Parallel()
	const nodes, each = 3, 30
	c := newCluster(t)
	want := make([]string, nodes*each)
	var logs []queue.Log
	for range nodes {
		logs = append(logs, c.log(c.node(), "q"))
	}
	var wg sync.WaitGroup
	for node, log := range logs {
		wg.Go(func() {
			for i := range each {
				text := fmt.Sprint(node, "-", i)
				if i == each/2 { // It takes several messages.
					text = queuetest.Noise(node, 2500<<10)
				}
				at, err := log.Append(queuetest.Blocks(text)).Wait()
				if err != nil {
					t.Error(err)
					return
				}
				want[at.Items] = text
			}
		})
	}
	wg.Wait()
	c.wantWaiting(logs[0], want...)
}

func TestHalfWrittenBlockIsInvisible(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	log := c.log(a, "q")
	queuetest.Append(t, log, "before")
	tail := a.find("q").currentTail()
	first := a.find("q").labelAfter(tail)
	first.part, first.parts = 1, 3
	c.publishUnguarded(a, "q", first, []byte("its writer died"))
	c.wantWaiting(log, "before")
	large := queuetest.Noise(1, 1500<<10)
	queuetest.Append(t, log, large)
	c.wantWaiting(c.log(c.node(), "q"), "before", large)
}

func TestRepeatedWriteIsStoredOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	log, d := c.log(a, "q"), draftOf("once")
	for range 2 { // As after an acknowledgement that was lost.
		_, err := a.find("q").storeAfter(labelled{}, d)
		c.must(err)
	}
	c.wantWaiting(log, "once")
}

func TestRecordThatStartsOverIsNotTakenForARepeat(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	log, large := c.log(a, "q"), queuetest.Noise(1, 2500<<10)
	l, d := a.find("q"), draftOf(large)

	// The first try stores two of three parts, and its writer hears only of the first.
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxMsgs = 2 })
	c.must(a.data.news.Unsubscribe())
	if _, err := l.storeAfter(labelled{}, d); err == nil {
		t.Fatal("three parts were stored")
	}
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxMsgs = -1 })
	first := labelled{label{begin: 1, part: 1, parts: 3, more: 1}, 1}
	if _, err := l.storeAfter(first, d); errors.Is(err, errConflict) {
		queuetest.Append(t, log, large)
	}
	c.wantWaiting(log, large)
}

func TestLostNewsIsMadeUpFor(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b := c.node(), c.node()
	logA, logB := c.log(a, "q"), c.log(b, "q")
	var want []string
	for _, missed := range []int{3, 100} { // Few are read, and of many only the last.
		c.must(b.data.news.Unsubscribe())
		c.must(b.store.state.stream.news.Unsubscribe())
		for range missed {
			want = append(want, fmt.Sprint(len(want)))
			queuetest.Append(t, logA, want[len(want)-1])
		}
		c.must(queue.Put(a, "key", []byte(want[len(want)-1])))
		c.wantWaiting(logB, want...)
		if got := b.store.state.cached(named(kindKey, "key")).value; string(got) != want[len(want)-1] {
			t.Fatalf("the key is %q", got)
		}
		c.must(errors.Join(b.data.follow(), b.store.state.stream.follow()))
	}
}

func TestAppendAfterAnotherNodesRemoveIsKept(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b := c.node(), c.node()
	logA, logB := c.log(a, "q"), c.log(b, "q")
	release := queuetest.Hold(t, a, "q", nil)
	queuetest.Append(t, logB, "old")
	if err := logA.Remove(); !errors.Is(err, queue.ErrNotEmpty) {
		t.Fatalf("removing a log with another node's item: %v", err)
	}
	c.settleAll(logA)
	release()
	c.must(logA.Remove())
	queuetest.Append(t, logB, "new")
	if logs, err := a.Logs(); err != nil || len(logs) != 1 {
		t.Fatalf("the logs are %v (%v)", logs, err)
	}
	c.wantWaiting(c.log(a, "q"), "new")
}

func TestSideLogsAreListedAndShareTheirOwnersLease(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b := c.node(), c.node()
	defer queuetest.Hold(t, a, "q", nil)()
	var want []queue.LogOptions
	for _, name := range []string{"q/dead", "q/deferred-7", "q/retained"} {
		want = append(want, queue.LogOptions{Name: name})
		elsewhere := c.log(b, name)
		queuetest.Append(t, elsewhere, "item")
		if err := elsewhere.SaveCursor(new(queue.Cursor), true); !errors.Is(err, queue.ErrLeaseLost) {
			t.Errorf("saving %s without the lease gave %v", name, err)
		}
		c.settleAll(c.log(a, name))
		c.wantWaiting(elsewhere)
	}
	if got, err := b.Logs(); err != nil || !slices.Equal(got, want) {
		t.Errorf("the logs are %v (%v)", got, err)
	}
}

func TestCursorLargerThanAMessageReachesOtherNodes(t *testing.T) {
	t.Parallel()
	c := newSingleServerCluster(t, "max_payload: 32KB")
	a := c.node()
	defer queuetest.Hold(t, a, "q", nil)()
	log := c.log(a, "q")
	queuetest.Append(t, log, slices.Repeat([]string{"settled", "waiting"}, 10000)...)
	cursor := new(queue.Cursor)
	for it, err := range queue.Items(log, 0) {
		c.must(err)
		if string(it.Data) == "settled" {
			cursor.Settle(queue.Span{From: it.At, To: it.End()})
		}
	}
	c.must(log.SaveCursor(cursor, true))
	c.wantWaiting(c.log(c.node(), "q"), slices.Repeat([]string{"waiting"}, 10000)...)
}

func TestSettledItemsLeaveNATS(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := c.open()
	log := c.log(first, "q")
	release := queuetest.Hold(t, first, "q", nil)
	for i := range 5 {
		queuetest.Append(t, log, queuetest.Noise(i, 10<<10))
	}
	cursor := new(queue.Cursor)
	cursor.Settle(queue.Span{To: log.End()})
	c.must(log.SaveCursor(cursor, false))
	release()
	c.must(first.Close()) // It has had no time to trim.

	a := c.node()
	log = c.log(a, "q")
	defer queuetest.Hold(t, a, "q", nil)()
	testkit.Eventually(t, "the stream to empty", func() bool {
		info, err := a.data.info(t.Context())
		return err == nil && info.State.Msgs == 1 && info.State.Bytes < 1<<10 && log.Size() == 0
	})
}

func TestPurgedStreamIsAnErrorAndNeverSwallowsNewItems(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.open()
	log := c.log(a, "q")
	release := queuetest.Hold(t, a, "q", nil)
	queuetest.Append(t, log, "delivered")
	c.settleAll(log)
	queuetest.Append(t, log, "purged")
	c.must(a.data.handle.Purge(t.Context()))
	testkit.Eventually(t, "a scan to fail", func() bool {
		a.find("q").dropReadAhead()
		for _, err := range log.Scan(1) {
			return err != nil && strings.Contains(err.Error(), "restart every node")
		}
		t.Fatal("a scan stopped short with no error")
		return false
	})
	release()
	c.must(a.Close())

	log = c.log(c.node(), "q")
	queuetest.Append(t, log, "new")
	c.wantWaiting(log, "new")
}

func TestStreamsThatWouldLoseDataAreRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.Retention = jetstream.InterestPolicy })
	c.wantRefusal("drops messages")
	c.editStream(a.data, func(config *jetstream.StreamConfig) {
		config.Retention, config.Discard = jetstream.LimitsPolicy, jetstream.DiscardOld
	})
	c.wantRefusal("drops messages")
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.Metadata[metaFormat] = "3" })
	c.wantRefusal("newer release")

	c.must(a.data.js.DeleteStream(t.Context(), a.data.config.Name))
	c.node() // It makes a new one.
	testkit.Eventually(t, "the old node to notice", func() bool { return errors.Is(a.Ready(), errReplaced) })
	if _, err := c.log(a, "q").Append(queuetest.Blocks("x")).Wait(); !fault.Is(err, fault.Unavailable) {
		t.Fatalf("an append to a replaced stream gave %v", err)
	}
}

func FuzzStoredBytes(f *testing.F) {
	f.Add(encodeBlocks(nil, queuetest.Blocks("a", "b")))
	f.Add(blank.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		size := 0
		for _, b := range decodeBlocks(data, queue.Mark{}) {
			size += len(b.Payload)
		}
		if size > len(data) {
			t.Fatalf("%d bytes hold payloads of %d", len(data), size)
		}
		if p, err := decodeProgress(data); err == nil {
			again, err := decodeProgress(p.encode())
			if err != nil || again.cursor.Settled() != p.cursor.Settled() {
				t.Fatalf("it changes on a round trip (%v)", err)
			}
		}
	})
}
