package queue_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// markOf is the place of item n in a log whose item i has 2i+1 bytes.
func markOf(n int) queue.Mark { return queue.Mark{Items: uint64(n), Bytes: uint64(n * n)} }

func recode(t testing.TB, c *queue.Cursor) (*queue.Cursor, []byte) {
	t.Helper()
	data, err := c.AppendBinary(nil)
	check(t, err)
	back := new(queue.Cursor)
	check(t, back.UnmarshalBinary(data))
	return back, data
}

func TestCursorAgreesWithASetOfItems(t *testing.T) {
	seeds(t, 50, func(t *testing.T, r *rand.Rand) {
		const size = 60
		settled := make([]bool, size+1)
		c := &queue.Cursor{Mode: queue.OneByOne}
		var total, end queue.Mark
		for range 40 {
			from := r.IntN(size)
			to := min(size, from+r.IntN(6))
			var fresh queue.Mark
			for i := from; i < to; i++ {
				if !settled[i] {
					settled[i], fresh = true, fresh.Add(markOf(i+1).Sub(markOf(i)))
				}
				end = markOf(max(int(end.Items), i+1))
			}
			before := c.Clone()
			_, was := recode(t, before)
			if got := c.Settle(queue.Span{From: markOf(from), To: markOf(to)}); got != fresh {
				t.Fatalf("settling %d to %d added %+v, want %+v", from, to, got, fresh)
			}
			if _, is := recode(t, before); !bytes.Equal(was, is) {
				t.Fatal("a clone changed with its original")
			}
			if r.IntN(2) == 0 {
				c, _ = recode(t, c)
			}
			total = total.Add(fresh)
			if c.Settled() != total || c.End() != end || c.Mode != queue.OneByOne {
				t.Fatalf("the cursor is %+v, want %+v up to %+v", c, total, end)
			}
			for i := range size {
				next := i + slices.Index(settled[i:], false)
				got := c.Skip(markOf(i))
				if got != markOf(next) || !c.Covers(uint64(i), uint64(next)) || c.Covers(uint64(i), uint64(next+1)) {
					t.Fatalf("from %d the cursor %+v skips to %+v, want %d", i, c, got, next)
				}
			}
		}
	})
}

func FuzzCursor(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte{1, 0, 0, 5, 50, 2, 20, 1, 10})
	f.Add(append([]byte{0, 5, 5, 5, 5}, bytes.Repeat([]byte("\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"), 4)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		var c queue.Cursor
		if c.UnmarshalBinary(data) != nil {
			return
		}
		back, _ := recode(t, &c)
		if back.Mode != c.Mode || back.End() != c.End() || back.Settled() != c.Settled() ||
			c.Settled().Sub(c.End()) != (queue.Mark{}) {
			t.Fatalf("%+v reads back as %+v", c, back)
		}
	})
}

func TestCursorKeepsManyScatteredItemsSmall(t *testing.T) {
	const size = 20_000
	r := rand.New(rand.NewPCG(1, 1))
	span := func(from, to int) queue.Span { return queue.Span{From: markOf(from), To: markOf(to)} }
	settled := make([]bool, size)
	c, mirror := new(queue.Cursor), new(queue.Cursor)
	for round := range 40 {
		before := c.Clone()
		for range 200 {
			from := r.IntN(size)
			to := min(size, from+1+r.IntN(2)*r.IntN(2)*r.IntN(round/30*400+1))
			c.Settle(span(from, to))
			for i := from; i < to; i++ {
				settled[i] = true
			}
		}
		news := slices.Collect(c.Since(before))
		for _, s := range news {
			mirror.Settle(s)
		}
		back, data := recode(t, c)
		spans := slices.Collect(back.Spans())
		if len(news) > 200 || !slices.Equal(spans, slices.Collect(mirror.Spans())) || c.EncodedSize() > 10*len(spans)+1 {
			t.Fatalf("%d of %d spans are new; they take %d bytes", len(news), len(spans), len(data))
		}
		for i, want := range settled {
			if c.Covers(uint64(i), uint64(i+1)) != want {
				t.Fatalf("in round %d, item %d is settled: %v", round, i, !want)
			}
		}
	}
}
