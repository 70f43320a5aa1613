package disk

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// storedIn is a block as it lies in a segment of a format.
func storedIn(format byte, b queue.Stored) string {
	h := headerOf(b)
	h.version = format
	return string(queue.AppendSized(nil, append(appendHeader(nil, h), b.Payload...)))
}

// soundPayloads walks a segment as a scan does.
func soundPayloads(t *testing.T, path, data string) (payloads []string) {
	check(t, os.WriteFile(path, []byte(data), 0o600))
	r, err := openSegment(path, int64(len(data)))
	check(t, err)
	defer r.close()
	for offset := int64(0); ; {
		f, err := r.next(offset)
		if errors.Is(err, io.EOF) || errors.Is(err, ErrNewerFormat) {
			return payloads
		}
		check(t, err)
		if f.start < offset || f.payloadAt <= f.start || f.payloadAt > r.size {
			t.Fatalf("from %d of %d bytes the next frame is %+v", offset, r.size, f)
		}
		payload, err := r.payload(f)
		check(t, err)
		offset = f.stop()
		if payload != nil {
			payloads = append(payloads, string(payload))
		}
	}
}

func TestTheReaderFindsABlockAcrossItsWindow(t *testing.T) {
	t.Parallel()
	path, block := filepath.Join(t.TempDir(), "segment"), blocksOf("one")[0]
	for _, filler := range []string{"\x00", string(blockMagic)} {
		for n := windowSize - 2*headerSize - 5; n < windowSize+5; n++ {
			got := soundPayloads(t, path, strings.Repeat(filler, n)[:n]+storedIn(2, queue.Stored{Block: block}))
			if len(got) != 1 || got[0] != string(block.Payload) {
				t.Fatalf("after %d bytes of %q: %q", n, filler, got)
			}
		}
	}
}

// FuzzSegment overwrites part of a segment. The blocks before that must be read, and the walk must end.
func FuzzSegment(f *testing.F) {
	var frames []string
	for _, event := range []string{"one", strings.Repeat("two", 60), "three"} {
		frames = append(frames, storedIn(2, queue.Stored{Block: &queue.Block{Payload: []byte(event)}}))
	}
	segment, path := strings.Join(frames, ""), filepath.Join(f.TempDir(), "segment")
	f.Add("\x00\x00\x00", uint16(0), uint16(0))
	f.Add("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"+string(blockMagic), uint16(len(frames[0])), uint16(0))
	f.Add(frames[2], uint16(100), uint16(5))
	f.Fuzz(func(t *testing.T, junk string, at, cut uint16) {
		data := []byte(segment)
		start := int(at) % len(data)
		copy(data[start:], junk)
		data = data[:max(start, len(data)-int(cut))]
		got := soundPayloads(t, path, string(data))
		for i, end := 0, len(frames[0]); end <= start; i, end = i+1, end+len(frames[i+1]) {
			if len(got) <= i || !strings.HasSuffix(frames[i], got[i]) {
				t.Fatalf("block %d lies before the damage, but the walk found %q", i, got)
			}
		}
	})
}
