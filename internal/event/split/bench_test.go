package split

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

var benchWords = strings.Fields(`GET upstream timed out while reading response header from client
	user naïve 大阪 \"ok\" tab\there session cache miss`)

// event returns a log-like object of about size bytes.
func event(rnd *rand.Rand, size int) []byte {
	b := fmt.Appendf(nil, `{"seq":%d,"ok":%t`, rnd.IntN(1e6), rnd.IntN(2) == 0)
	if size > 150 {
		b = fmt.Appendf(b, `,"time":"2027-03-04T05:06:%02d.%06dZ","service":"web-%d",`+
			`"http":{"status":%d,"took":%.4f},"tags":["eu",null]`,
			rnd.IntN(60), rnd.IntN(1e6), rnd.IntN(30), 200+rnd.IntN(300), rnd.Float64())
	}
	for field := 0; len(b) < size-20; field++ {
		b = fmt.Appendf(b, `,"note%d":"%x`, field, rnd.Uint32())
		for range 1 + rnd.IntN(6) {
			b = fmt.Appendf(b, " %s", benchWords[rnd.IntN(len(benchWords))])
		}
		b = append(b, '"')
	}
	return append(b, '}')
}

func BenchmarkScanner(b *testing.B) {
	line := func(e []byte) []byte { return append(e, '\n') }
	for _, c := range []struct {
		name  string
		mode  Mode
		size  int
		frame func(event []byte) []byte
	}{
		{"50B", Values, 50, line},
		{"350B", Values, 350, line},
		{"8KB", Values, 8 << 10, line},
		{"1MB", Values, 1 << 20, line},
		{"pretty", Values, 350, func(e []byte) []byte {
			var out bytes.Buffer
			_ = json.Indent(&out, e, "", "  ")
			return line(out.Bytes())
		}},
		{"actions", Actions, 350, func(e []byte) []byte {
			return fmt.Appendf(nil, "{\"index\":{\"_index\":\"logs\",\"_id\":\"%d\"}}\n%s\n", len(e), e)
		}},
		{"lines", Lines, 350, line},
	} {
		b.Run(c.name, func(b *testing.B) {
			// Enough distinct events that the branch predictor cannot learn them.
			var sent []byte
			for rnd := rand.New(rand.NewPCG(1, 1)); len(sent) < 8<<20; {
				sent = append(sent, c.frame(event(rnd, c.size/2+rnd.IntN(c.size)))...)
			}
			body, items, count := bytes.Clone(sent), make([]queue.Item, 0, 1000), 0
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if c.name == "pretty" {
					copy(body, sent)
				}
				for s := NewScanner(c.mode, body); ; {
					batch, err := s.Next(items, cap(items))
					if err != nil {
						b.Fatal(err)
					}
					count += len(batch)
					if len(batch) == 0 {
						break
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(count), "ns/item")
		})
	}
}
