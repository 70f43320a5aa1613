package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// A server that ignores the condition on a write stores a second record after the same tail.
func TestBlocksAtOnePositionAreAllKept(t *testing.T) {
	t.Parallel()
	cases := map[string]struct {
		second, then []string
	}{
		"same length":            {second: []string{"b1", "b2"}},
		"shorter":                {second: []string{"b1"}},
		"longer":                 {second: []string{"b1", "b2", "b3"}},
		"in several messages":    {second: []string{queuetest.Noise(1, 1200<<10)}},
		"shorter, then followed": {second: []string{"b1"}, then: []string{"c1", "c2"}},
	}
	for name, test := range cases {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", found after a restart: ", restart), func(t *testing.T) {
				c := newSingleServerCluster(t, "")
				writer := c.node()
				holder := writer
				log := c.log(writer, "q")
				queuetest.Append(t, log, "before")
				tail := writer.find("q").currentTail()
				queuetest.Append(t, log, "a1", "a2")
				tail = c.publishRecordUnguarded(writer, tail, test.second)
				if test.then != nil {
					c.publishRecordUnguarded(writer, tail, test.then)
				}
				if restart {
					holder = c.node()
					log = c.log(holder, "q")
				}
				defer queuetest.Hold(t, holder, "q", nil)()
				want := slices.Concat([]string{"before", "a1", "a2"}, test.second, test.then)
				testkit.Eventually(t, "every item", func() bool {
					got := queuetest.Waiting(t, log)
					return !slices.ContainsFunc(want, func(text string) bool { return !slices.Contains(got, text) })
				})
				if !strings.Contains(c.logs.String(), "two blocks at one position") {
					t.Error("nothing was logged")
				}
			})
		}
	}
}

// publishRecordUnguarded stores a record of the log q as if tail were its last message, and returns its label.
func (c *cluster) publishRecordUnguarded(b *Backend, tail labelled, texts []string) labelled {
	d := draftOf(texts...)
	parts := slices.Collect(slices.Chunk(d.data, b.data.maxData()))
	l := b.find("q").labelAfter(tail)
	l.parts = uint64(len(parts))
	for _, part := range parts {
		l.part++
		if l.isLastPart() {
			l.complete(d)
		}
		c.publishUnguarded(b, "q", l, part)
	}
	c.must(b.data.sync())
	return labelled{l, b.find("q").currentTail().seq}
}
