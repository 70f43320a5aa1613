package httpsink

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func TestABodyIsWhatWasAddedAndNotTakenBack(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		body, lengths := new(Body), []int{0}
		var want []byte
		for step := range 20 {
			if random.IntN(4) == 0 {
				lengths = lengths[:1+random.IntN(len(lengths))]
				want = want[:lengths[len(lengths)-1]]
				body.Truncate(len(want))
				continue
			}
			data := bytes.Repeat([]byte{byte(step)}, []int{0, 3, leastShared, 2 * leastShared}[random.IntN(4)])
			body.Add(data)
			want = append(want, data...)
			lengths = append(lengths, body.Len())
		}
		if !bytes.Equal(body.Bytes(), want) || body.Len() != len(want) {
			t.Fatalf("seed %d: the body has %d bytes, want %d", seed, body.Len(), len(want))
		}
	}
}

func TestLargeItemsAreSentFromTheirOwnBytes(t *testing.T) {
	large := `"` + strings.Repeat("x", 100<<10) + `"`
	items := sinktest.Items(queue.JSON, large, "1", large, large)
	want := "[" + large + ",1," + large + "," + large + "]"

	body := new(Body)
	newLayout(&schema.Queue{Format: schema.JSONArray}, "").WriteBody(body, items, 1<<20)
	if string(body.Text) != "[,1,,]" {
		t.Errorf("%d bytes were copied", len(body.Text))
	}
	d := sinktest.NewRecorder(t, nil)
	s := httpTo(t, d.URL, func(q *schema.Queue) { q.Format = schema.JSONArray })
	sinktest.WantOutcome(t, s.Send(t.Context(), items), batcher.Delivered, 200, "")
	if string(d.Last().Body) != want {
		t.Errorf("the destination got %d bytes, want %d", len(d.Last().Body), len(want))
	}
}

func TestRequestsThatHangDoNotKeepOthersOut(t *testing.T) {
	g := make(gate, 2)
	var leaves []func()
	for range 5 {
		leave, err := g.enter(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		leaves = append(leaves, leave)
	}
	for _, leave := range leaves {
		leave() // It would wait for ever if a place that has lapsed were given up again.
	}
}
