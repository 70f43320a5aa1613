package cluster

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// timedLog is a log, and the arrival time of each item in it.
type timedLog struct {
	*cluster
	writer *Backend
	log    queue.Log
	times  []int64
}

func newTimedLog(t *testing.T) *timedLog {
	c := newSingleServerCluster(t, "")
	writer := c.node()
	return &timedLog{cluster: c, writer: writer, log: c.log(writer, "q")}
}

// minute is the arrival time that many minutes into a day in 2023.
func minute(n int) int64 { return time.Unix(1_700_000_000+60*int64(n), 500).UnixNano() }

func (l *timedLog) blocks(size int, times ...int64) []*queue.Block {
	var items []queue.Item
	for _, at := range times {
		items = append(items, queue.Item{Time: at, Data: []byte(queuetest.Noise(len(l.times), size))})
		l.times = append(l.times, at)
	}
	return queue.Encode(items)
}

func (l *timedLog) append(size int, times ...int64) {
	_, err := l.log.Append(l.blocks(size, times...)).Wait()
	l.must(err)
}

// appendFormat1 stores a record whose label says nothing of arrival times.
func (l *timedLog) appendFormat1(size int, at int64) {
	blocks := l.blocks(size, at)
	d := newDraft(appendMode{}, blocks, encodeBlocks(nil, blocks), 0)
	log := l.writer.find("q")
	b := log.labelAfter(log.currentTail())
	b.part, b.parts = 1, 1
	b.complete(d)
	place := strings.Join(strings.Fields(b.String())[:10], " ")
	_, err := l.writer.data.publish(write{name: "q", header: nats.Header{headerPlace: {place}}, data: d.data})
	l.must(err)
	l.must(l.writer.data.sync())
}

// wantPeriod requires a node to find exactly the items of a period, and returns the bytes that it read for that.
func (l *timedLog) wantPeriod(reader *Backend, p queue.Period) uint64 {
	l.Helper()
	var got, want []uint64
	for i, at := range l.times {
		if p.Earliest <= at && at <= p.Latest {
			want = append(want, uint64(i))
		}
	}
	before := reader.connection.nc.Stats().InBytes
	for it, err := range queue.ItemsIn(l.cluster.log(reader, "q"), 0, p) {
		l.must(err)
		got = append(got, it.At.Items)
	}
	if !slices.Equal(got, want) {
		l.Fatalf("%v has the items %v, want %v", p, got, want)
	}
	return reader.connection.nc.Stats().InBytes - before
}

func TestAPeriodReadsOnlyItsPartOfTheLog(t *testing.T) {
	t.Parallel()
	const records, size = 256, 96 << 10
	l := newTimedLog(t)
	for n := range records {
		l.append(size, minute(n))
		if n == 200 {
			l.append(size, minute(2)) // a replay
		}
	}
	for name, p := range map[string]queue.Period{
		"since":   {Earliest: minute(records - 5), Latest: math.MaxInt64},
		"until":   {Earliest: math.MinInt64, Latest: minute(5)},
		"between": {Earliest: minute(100), Latest: minute(105)},
	} {
		if read := l.wantPeriod(l.node(), p); read > records*size/2 {
			t.Errorf("%s read %d of %d bytes", name, read, records*size)
		}
	}
}

func TestAPeriodMissesNoItem(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			const records, size = 80, 64 << 10
			l, random := newTimedLog(t), rand.New(rand.NewPCG(seed, 1))
			for range 24 * seed {
				l.appendFormat1(size, minute(random.IntN(records)))
			}
			for n := range records {
				switch random.IntN(16) {
				case 0: // a replay, or a node whose clock is behind
					l.append(size, minute(n), minute(random.IntN(n+1)))
				case 1: // an import, or a node whose clock is ahead
					l.append(size, minute(n+random.IntN(10)))
				case 2: // one of several messages
					l.append(20*size, minute(n))
				default:
					l.append(size, minute(n))
				}
			}
			l.append(1, -1, 0)
			reader := l.node()
			l.wantPeriod(reader, queue.Period{Earliest: -1, Latest: -1})
			for range 8 {
				first := random.IntN(records)
				l.wantPeriod(reader, queue.Period{Earliest: minute(first), Latest: minute(first + random.IntN(3))})
			}
		})
	}
}
