package disk

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/wal"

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

func TestDamageInAnEntryOfSeveralBlocksCostsOnlyItsBlock(t *testing.T) {
	t.Parallel()
	forged := storedIn(2, queue.Stored{Block: &queue.Block{Payload: []byte("forged")}})
	payloads := []string{"one" + forged, strings.Repeat("two", 60) + forged, "three" + forged, "four"}
	var blocks []string
	for _, payload := range payloads {
		blocks = append(blocks, storedIn(2, queue.Stored{Block: &queue.Block{Payload: []byte(payload)}}))
	}
	entry := string(queue.AppendSized(nil, []byte(strings.Join(blocks[:3], ""))))
	segment, path := entry+blocks[3], filepath.Join(t.TempDir(), "segment")
	for at := range len(segment) {
		want := slices.Clone(payloads)
		for i, block := range blocks {
			// A length is not needed to read what follows it, since the header has it too.
			end := strings.Index(segment, block) + len(block)
			if at < end && at >= end-len(payloads[i])-headerSize {
				want = slices.Delete(want, i, i+1)
			}
		}
		for _, bits := range []byte{0x01, 0x80, 0xff} {
			if got := soundPayloads(t, path, flip(segment, at, bits)); !slices.Equal(got, want) {
				t.Fatalf("with byte %d xor %#x the walk found %q", at, bits, got)
			}
		}
	}
}

func TestLargeSegmentsAreFilesOfWALThatReadBackWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	random := rand.NewChaCha8([32]byte{})
	var events []string
	for _, size := range []int{10, 100 << 10, 100 << 10, 3 << 20, 10, 300 << 10, 10} {
		event := make([]byte, size)
		_, _ = random.Read(event) // It never fails.
		events = append(events, r.add(string(event))...)
	}
	r.close()
	for _, name := range r.segments() {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, segmentName(1)), []byte(r.snapshot()[name]), 0o600))
		log, err := wal.Open(dir, nil)
		check(t, err)
		check(t, log.Close())
	}
	r.open()
	r.wantWorking(events, 0)
	if kept := r.keptAside(); kept != "" {
		t.Fatalf("%d bytes were taken for damage", len(kept))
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
