package bodies

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func read(b *Budget, body io.Reader, encoding string) (Body, error) {
	r := httptest.NewRequest(http.MethodPost, "/", body)
	r.Header.Set("Content-Encoding", encoding)
	return b.Read(httptest.NewRecorder(), r)
}

// encoders are keyed by a Content-Encoding, and after a slash the variant.
var encoders = map[string]func(io.Writer) io.WriteCloser{
	"GZIP":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"deflate/bare": func(w io.Writer) io.WriteCloser {
		encoder, _ := flate.NewWriter(w, flate.BestSpeed)
		return encoder
	},
	"zstd": func(w io.Writer) io.WriteCloser {
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<17))
		return encoder
	},
}

func encoded(form string, data []byte) *bytes.Buffer {
	var out bytes.Buffer
	w := encoders[form](&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return &out
}

func zipped(data []byte) *bytes.Buffer { return encoded("GZIP", data) }

func TestACopiedBodyKeepsItsShareOfTheBudgetUntilRelease(t *testing.T) {
	var b Budget
	b.SetLimit(1 << 20)
	body, err := read(&b, strings.NewReader(strings.Repeat("x", 100<<10)), "")
	if err != nil {
		t.Fatal(err)
	}
	share := b.held.Load()
	body.Copied()
	if held := b.held.Load(); held != share || share == 0 {
		t.Fatalf("the budget held %d bytes before the copy, and %d after", share, held)
	}
	body.Release()
	body.Release()
	if held := b.held.Load(); held != 0 {
		t.Fatalf("the budget still holds %d bytes", held)
	}
}

func TestBodiesArriveWholeUpToTheLimit(t *testing.T) {
	const limit = smallBody + 3
	var b Budget
	b.SetLimit(limit)
	rnd := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{0, 1, 1024, tinyBody, tinyBody + 1, maxPiece, rnd.IntN(limit), limit, limit + 1} {
		data := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		forms := map[string]func() (Body, error){
			"length":  func() (Body, error) { return read(&b, bytes.NewReader(data), "") },
			"chunked": func() (Body, error) { return read(&b, iotest.HalfReader(bytes.NewReader(data)), "") },
			"length, while much is held": func() (Body, error) {
				b.held.Add(smallReserve)
				defer b.held.Add(-smallReserve)
				return read(&b, bytes.NewReader(data), "")
			},
			"two gzip members": func() (Body, error) {
				return read(&b, io.MultiReader(zipped(data[:size/2]), zipped(data[size/2:])), "gzip")
			},
		}
		for form := range encoders {
			encoding, _, _ := strings.Cut(form, "/")
			forms[form] = func() (Body, error) { return read(&b, encoded(form, data), encoding) }
		}
		for form, open := range forms {
			body, err := open()
			whole := err == nil && bytes.Equal(body.Bytes, data)
			if size > limit && !fault.Is(err, fault.TooLarge) || size <= limit && !whole {
				t.Errorf("%s, %d bytes: got %d, %v", form, size, len(body.Bytes), err)
			}
			body.Release()
			if b.held.Load() != 0 {
				t.Fatalf("%s, %d bytes: %d are still held", form, size, b.held.Load())
			}
		}
	}
}

func TestABodyOfKnownLengthIsNotCopiedAgainAndAgain(t *testing.T) {
	const size = 12 << 20
	var b Budget
	b.SetLimit(size)
	data := make([]byte, size)
	for encoding, sent := range map[string]io.Reader{"": bytes.NewReader(data), "gzip": zipped(data)} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		body, err := read(&b, sent, encoding)
		runtime.ReadMemStats(&after)
		body.Release()
		if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > size*4/3 {
			t.Errorf("%q: allocated %d for %d; %v", encoding, allocated, size, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for form := range encoders {
		f.Add(encoded(form, bytes.Repeat([]byte("ab"), 3000)).Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var b Budget
		b.SetLimit(1 << 16)
		for _, encoding := range []string{"gzip", "deflate", "zstd"} {
			body, err := b.Decode(data, http.Header{"Content-Encoding": {encoding}})
			length := len(body.Bytes)
			body.Release()
			if length > 1<<16 || b.held.Load() != 0 || fault.Is(err, fault.Internal) {
				t.Fatalf("%s: %d bytes, %d held, %v", encoding, length, b.held.Load(), err)
			}
		}
	})
}

func TestBodiesThatCannotBeRead(t *testing.T) {
	var b Budget
	b.SetLimit(1 << 20)
	for _, c := range []struct {
		body     io.Reader
		encoding string
		want     fault.Code
	}{
		{bytes.NewReader([]byte("this is not gzip")), "gzip", fault.Invalid},
		{io.LimitReader(zipped(make([]byte, 5000)), 20), "gzip", fault.Invalid},
		{strings.NewReader("this is not zstd"), "zstd", fault.Invalid},
		{io.LimitReader(encoded("deflate", make([]byte, 5000)), 10), "deflate", fault.Invalid},
		{io.MultiReader(encoded("deflate", []byte("1")), encoded("deflate", []byte("2"))), "deflate", fault.Invalid},
		{io.MultiReader(encoded("deflate/bare", []byte("1")), strings.NewReader("2")), "deflate", fault.Invalid},
		// A frame with a window of 128 MiB, and one empty block.
		{strings.NewReader("\x28\xb5\x2f\xfd\x00\x88\x01\x00\x00"), "zstd", fault.Encoding},
		{bytes.NewReader(nil), "br", fault.Encoding},
		{iotest.ErrReader(io.ErrUnexpectedEOF), "", fault.Invalid},
		{iotest.ErrReader(os.ErrDeadlineExceeded), "", fault.Timeout},
	} {
		if _, err := read(&b, c.body, c.encoding); !fault.Is(err, c.want) || b.held.Load() != 0 {
			t.Errorf("got %v, want %s; %d held", err, c.want, b.held.Load())
		}
	}
}

func TestLargeBodiesShareABudgetAndLeaveRoomForSmallOnes(t *testing.T) {
	var b Budget
	b.SetLimit(40 << 20)
	sized := func(n int) (Body, error) { return read(&b, bytes.NewReader(make([]byte, n)), "") }
	small, _ := sized(1 << 20)
	defer small.Release()
	largest, err := sized(40 << 20)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := sized(5 << 20); !fault.Is(err, fault.Overloaded) {
		t.Fatalf("a second large body: %v", err)
	}
	if _, err := sized(1000); err != nil {
		t.Fatalf("a small body: %v", err)
	}
	largest.Release()
	if _, err := sized(5 << 20); err != nil {
		t.Fatalf("after the first has gone: %v", err)
	}
}

type deadlineRecorder struct {
	http.ResponseWriter
	deadline time.Time
}

func (d *deadlineRecorder) SetReadDeadline(at time.Time) error {
	d.deadline = at
	return nil
}

func TestAFastStartBuysNoLongSilence(t *testing.T) {
	var b Budget
	b.SetLimit(8 << 20)
	w, began := new(deadlineRecorder), time.Now()
	body, err := b.Read(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(make([]byte, 8<<20))))
	defer body.Release()
	if err != nil || w.deadline.Before(began.Add(ReadTimeout)) || time.Until(w.deadline) > ReadTimeout {
		t.Errorf("%v; the deadline is in %v", err, time.Until(w.deadline))
	}
}

// pipeWriter gives a response the deadlines of a connection.
type pipeWriter struct {
	http.ResponseWriter
	conn net.Conn
}

func (w pipeWriter) SetReadDeadline(at time.Time) error { return w.conn.SetReadDeadline(at) }

// startUpload announces a body, and returns the client's end and a channel for the outcome.
func startUpload(t *testing.T, b *Budget, length int64) (net.Conn, <-chan error) {
	client, server := net.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	outcome := make(chan error, 1)
	go func() {
		defer server.Close()
		r := &http.Request{Body: server, ContentLength: length}
		body, err := b.Read(pipeWriter{httptest.NewRecorder(), server}, r)
		body.Release()
		outcome <- err
	}()
	return client, outcome
}

func TestStalledUploadsGiveWayToThoseThatMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Budget
		b.SetLimit(8 << 20)
		start := make([]byte, 70_000)
		steady, steadyOutcome := startUpload(t, &b, 20*int64(len(start)))
		go func() {
			for range 20 {
				_, _ = steady.Write(start)
				time.Sleep(stalledAfter / 2)
			}
		}()
		synctest.Wait()
		var first <-chan error
		for i := range 700 {
			client, outcome := startUpload(t, &b, []int64{200_000, 8 << 20}[i%2])
			go func() { _, _ = client.Write(start) }()
			if i == 0 {
				first = outcome
				synctest.Wait()
			}
		}
		synctest.Wait()
		for _, size := range []int{20_000, 1 << 20, 8 << 20} {
			body, err := read(&b, bytes.NewReader(make([]byte, size)), "")
			if err != nil {
				t.Errorf("%d bytes: %v", size, err)
			}
			body.Release()
		}
		if err := <-first; !fault.Is(err, fault.Timeout) {
			t.Errorf("a stalled upload ended with %v", err)
		}
		if err := <-steadyOutcome; err != nil {
			t.Errorf("a slow but steady upload ended with %v", err)
		}
		time.Sleep(patience)
	})
}

// Each holds a part of the budget, and needs all of it.
func TestOneOfSeveralLargestBodiesGetsThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, uploads = leastBudget, 6
		var b Budget
		b.SetLimit(size)
		data, rest := make([]byte, size), make(chan struct{})
		var outcomes []<-chan error
		for range uploads {
			client, outcome := startUpload(t, &b, size)
			outcomes = append(outcomes, outcome)
			go func() {
				_, _ = client.Write(data[:size/10])
				<-rest
				_, _ = client.Write(data[size/10:])
			}()
		}
		synctest.Wait()
		close(rest)
		began, stored := time.Now(), 0
		for _, outcome := range outcomes {
			if <-outcome == nil {
				stored++
			}
		}
		if stored == 0 || time.Since(began) >= patience {
			t.Errorf("%d got through, after %v", stored, time.Since(began))
		}
	})
}
