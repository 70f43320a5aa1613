package queue_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// readBack is a block as a log returns it, with nothing but its payload.
func readBack(b *queue.Block) *queue.Block {
	return &queue.Block{Amount: b.Amount, Payload: b.Compressed().Payload}
}

func decodeAll(t testing.TB, blocks []*queue.Block, at queue.Mark, stored bool) (items []queue.Item) {
	t.Helper()
	for _, b := range blocks {
		if stored {
			b = readBack(b)
		}
		var err error
		items, err = queue.Stored{At: at, Block: b}.AppendItems(items)
		check(t, err)
		at = at.Add(b.Amount)
	}
	return items
}

func TestBlocksKeepEveryField(t *testing.T) {
	seeds(t, 40, func(t *testing.T, r *rand.Rand) {
		shapes := [][2]int{{1, 10}, {30, 100}, {2000, 300}, {6, 600 << 10}}
		shape := shapes[r.IntN(len(shapes))]
		items := randomItems(r, 1+r.IntN(shape[0]), shape[1])
		at := queue.Mark{Items: r.Uint64N(1 << 40), Bytes: r.Uint64N(1 << 50)}
		place(items, at)
		blocks := queue.Encode(items)
		wantItems(t, decodeAll(t, blocks, at, false), items)
		wantItems(t, decodeAll(t, blocks, at, true), items)
	})
}

func TestSmallBlocksAreJoinedWithEveryField(t *testing.T) {
	seeds(t, 10, func(t *testing.T, r *rand.Rand) {
		items := randomItems(r, 2000, 10)
		place(items, queue.Mark{})
		var blocks []*queue.Block
		for few := range slices.Chunk(items, 1+r.IntN(4)) {
			blocks = queue.JoinSmall(append(blocks, queue.Encode(few)...))
		}
		if len(blocks) > 50 {
			t.Errorf("%d items are in %d blocks", len(items), len(blocks))
		}
		wantItems(t, decodeAll(t, blocks, queue.Mark{}, true), items)
	})
}

func TestShrunkBlocksAreSmallerAndHoldTheSameItems(t *testing.T) {
	items := make([]queue.Item, 2000)
	for i := range items {
		items[i].Data = bytes.Repeat([]byte{byte(i)}, 500)
	}
	place(items, queue.Mark{})
	blocks := queue.Encode(items)
	queue.Shrink(blocks)
	for _, b := range blocks {
		if uint64(len(b.Payload)) > b.Amount.Bytes/2 {
			t.Errorf("a block of %+v still takes %d bytes", b.Amount, len(b.Payload))
		}
	}
	wantItems(t, decodeAll(t, blocks, queue.Mark{}, true), items)
}

func TestBlocksAreBounded(t *testing.T) {
	tagged := make([]queue.Item, 2000)
	for i := range tagged {
		tagged[i].Meta = &queue.Meta{Tags: []string{string(noise(rand.New(rand.NewPCG(uint64(i), 0)), 1000))}}
	}
	for name, items := range map[string][]queue.Item{
		"data":     randomItems(rand.New(rand.NewPCG(1, 1)), 500, 20_000),
		"empty":    make([]queue.Item, 100_000),
		"metadata": tagged,
	} {
		for _, b := range queue.Encode(items) {
			if b.Amount.Items > 50_000 || b.Amount.Bytes > 1<<20 || len(b.Payload) > 1<<20 {
				t.Errorf("%s: a block of %+v takes %d bytes", name, b.Amount, len(b.Payload))
			}
		}
	}
	if blocks := queue.Encode(nil); len(blocks) != 0 {
		t.Errorf("no items made %d blocks", len(blocks))
	}
}

func TestBlocksShareNoMemoryWithTheirCallers(t *testing.T) {
	data := []byte("onetwo")
	blocks := queue.Encode([]queue.Item{{Data: data[:3]}, {Data: data[3:]}})
	clear(data)
	queue.Encode([]queue.Item{{Data: bytes.Repeat([]byte("z"), 5000)}}) // It reuses the encoder's buffers.
	items := decodeAll(t, blocks, queue.Mark{}, false)
	_ = append(items[0].Data, '\n')
	if got := string(items[0].Data) + string(items[1].Data); got != "onetwo" {
		t.Fatalf("the items became %q", got)
	}
}

func TestABlockCutShortIsMalformed(t *testing.T) {
	for _, size := range []int{20, 400} { // plain, then compressed
		b := queue.Encode(randomItems(rand.New(rand.NewPCG(2, 2)), 40, size))[0].Compressed()
		for n := range b.Payload {
			cut := queue.Stored{Block: &queue.Block{Amount: b.Amount, Payload: b.Payload[:n]}}
			if items, err := cut.AppendItems(nil); !errors.Is(err, queue.ErrMalformed) || len(items) > 0 {
				t.Fatalf("%d of %d bytes gave %d items and %v", n, len(b.Payload), len(items), err)
			}
		}
	}
}

// FuzzBlock requires that whatever decodes matches its amount, and encodes again to the same items.
func FuzzBlock(f *testing.F) {
	for _, size := range []int{1, 20, 400} {
		b := queue.Encode(randomItems(rand.New(rand.NewPCG(3, 3)), 30, size))[0].Compressed()
		f.Add(b.Payload, uint16(b.Amount.Items), uint16(b.Amount.Bytes))
	}
	f.Fuzz(func(t *testing.T, payload []byte, count, size uint16) {
		b := &queue.Block{Amount: queue.Mark{Items: uint64(count), Bytes: uint64(size)}, Payload: payload}
		items, err := queue.Stored{Block: b}.AppendItems(nil)
		if err != nil {
			if !errors.Is(err, queue.ErrMalformed) || len(items) > 0 {
				t.Fatalf("%d items and %v", len(items), err)
			}
			return
		}
		if got := place(items, queue.Mark{}); got != b.Amount {
			t.Fatalf("the items come to %+v, not %+v", got, b.Amount)
		}
		// One round drops what was spelt out needlessly, such as a Meta with nothing in it.
		items = decodeAll(t, queue.Encode(items), queue.Mark{}, true)
		wantItems(t, decodeAll(t, queue.Encode(items), queue.Mark{}, true), items)
	})
}
