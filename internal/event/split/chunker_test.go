package split

import (
	"bytes"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"golang.org/x/text/encoding/unicode"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// file is a reader that a Chunker waits for, as it does for a file.
type file struct{ io.Reader }

func (file) Seek(int64, int) (int64, error) { return 0, nil }

func chunksOf(r io.Reader, mode Mode, opts ChunkOptions) (chunks []Chunk, err error) {
	c := NewChunker(file{r}, mode, opts)
	for {
		chunk, err := c.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return chunks, nil
		} else if err != nil {
			return chunks, err
		}
		chunks = append(chunks, chunk)
	}
}

func TestAChunkerRefusesACompressedInputHoweverItIsRead(t *testing.T) {
	for name, input := range map[string]string{"xz": "\xfd7zXZ\x00\n", "bzip2": "BZh11AY&SY\n"} {
		_, err := chunksOf(iotest.OneByteReader(strings.NewReader(input)), Lines, ChunkOptions{Size: 1})
		wantError(t, err, 1, name)
	}
}

// checkChunks checks that the chunks of a body, however it is read, give the body's own items and error.
func checkChunks(t *testing.T, mode Mode, body []byte, size int, want []string, wantErr error) {
	t.Helper()
	rest, hadBOM := bytes.CutPrefix(body, []byte(bom))
	if Misencoded(rest) != "" || hadBOM && bytes.HasPrefix(rest, []byte(bom)) {
		return // A Chunker decodes before it scans.
	}
	chunks, err := chunksOf(iotest.OneByteReader(bytes.NewReader(body)), mode, ChunkOptions{Size: size})
	if atOnce, _ := chunksOf(bytes.NewReader(body), mode, ChunkOptions{Size: size}); !reflect.DeepEqual(chunks, atOnce) {
		t.Fatalf("%q: the chunks are %v or %v, depending on the reads", body, chunks, atOnce)
	}
	var got []string
	for _, chunk := range chunks {
		items, err := itemsOf(mode, string(chunk.Body))
		if err != nil || len(items) != chunk.Items || chunk.Items > 1 && len(chunk.Body) > size+len(bom) {
			t.Fatalf("%q: the chunk %q of %d items gave %q, %v", body, chunk.Body, chunk.Items, items, err)
		}
		got = append(got, items...)
	}
	line := func(err error) int {
		if e, ok := errors.AsType[*Error](err); ok {
			return e.Line
		}
		return 0
	}
	if !slices.Equal(got, want) || line(err) != line(wantErr) {
		t.Fatalf("%q: the chunks gave %q, %v; want %q, %v", body, got, err, want, wantErr)
	}
}

func TestChunks(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("é\r\n東\r\n")
	for _, c := range []struct {
		mode  Mode
		input string
		opts  ChunkOptions
		want  []Chunk
	}{
		{Values, "1\r\n2\r\n\r\n3\r\n", ChunkOptions{Size: 4}, []Chunk{{[]byte("1\r\n2"), 1, 2}, {[]byte("3"), 4, 1}}},
		{Elements, "[\n1,\n2,\n3\n] 4", ChunkOptions{Size: 5}, []Chunk{{[]byte("[1,\n2]"), 2, 2}, {[]byte("[3\n] 4"), 4, 2}}},
		{CSV, bom + "\n\"a\nb\",c\n1,2", ChunkOptions{SkipHeader: 1}, []Chunk{{[]byte("1,2"), 4, 1}}},
		{Lines, utf16, ChunkOptions{}, []Chunk{{[]byte("é\r\n東\r\n"), 1, 2}}},
		{Whole, utf16, ChunkOptions{Size: 1}, []Chunk{{[]byte(utf16), 1, 1}}},
	} {
		if got, err := chunksOf(strings.NewReader(c.input), c.mode, c.opts); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q: got %v, %v; want %v", c.input, got, err, c.want)
		}
	}
}

// endless repeats its text for ever.
type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), len(p)/len(e))), nil
}

func TestAnEndlessArrayIsNotHeldWhole(t *testing.T) {
	c := NewChunker(file{io.MultiReader(strings.NewReader("["), endless("{},\n"))}, Elements, ChunkOptions{Size: 4000})
	for i := range 100 {
		if chunk, err := c.Next(t.Context()); err != nil || chunk.Line != 1+i*1000 || cap(c.scanner.body) > 32<<10 {
			t.Fatalf("chunk %d is at line %d, with a window of %d: %v", i, chunk.Line, cap(c.scanner.body), err)
		}
	}
}

func TestChunkerRefusals(t *testing.T) {
	unclosed := io.MultiReader(strings.NewReader("a\n\""), endless("b\n"))
	_, err := chunksOf(unclosed, CSV, ChunkOptions{Size: 100, MaxItem: 1000})
	wantError(t, err, 2, "over 1000 bytes")

	broken := errors.New("disk")
	cutShort := io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken))
	chunks, err := chunksOf(cutShort, Lines, ChunkOptions{})
	if !errors.Is(err, broken) || len(chunks) != 1 || string(chunks[0].Body) != "whole\n" {
		t.Errorf("after a failed read: got %v, %v", chunks, err)
	}

	if _, err := chunksOf(strings.NewReader("{}"), Values, ChunkOptions{SkipHeader: 1}); !fault.Is(err, fault.Invalid) {
		t.Errorf("skipping a header in JSON: got %v", err)
	}
}

func TestASlowPipeIsNotHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer func() { _ = w.Close() }()
		c := NewChunker(r, Values, ChunkOptions{})
		for _, step := range [][2]string{{"{}\n12", "{}"}, {"34\n", "1234"}} {
			go func() { _, _ = io.WriteString(w, step[0]) }()
			if chunk, err := c.Next(t.Context()); err != nil || string(chunk.Body) != step[1] {
				t.Fatalf("got %q, %v; want %q", chunk.Body, err, step[1])
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*linger)
		defer cancel()
		if _, err := c.Next(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v from a silent pipe", err)
		}
	})
}

func TestLocate(t *testing.T) {
	chunk := Chunk{Line: 100}
	wantError(t, chunk.Locate(fault.From(&Error{3, "not JSON: no"})), 102, "not JSON: no")
	if other := fault.New(fault.Invalid, "no index"); !errors.Is(chunk.Locate(other), other) {
		t.Error("an error with no line was changed")
	}
}
