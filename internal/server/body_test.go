package server

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"testing/iotest"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func read(b *Bodies, body io.Reader, encoding string) (Body, error) {
	r := httptest.NewRequest(http.MethodPost, "/", body)
	r.Header.Set("Content-Encoding", encoding)
	return b.Read(httptest.NewRecorder(), r)
}

func zipped(data []byte) *bytes.Buffer {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return &out
}

func TestBodiesArriveWholeUpToTheLimit(t *testing.T) {
	const limit = 5<<20 + 3
	var b Bodies
	b.SetLimit(limit)
	rnd := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{0, 1, 1024, 1025, 16 << 10, firstBuffer, firstBuffer + 1, rnd.IntN(limit), limit, limit + 1} {
		data := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		for form, open := range map[string]func() (Body, error){
			"length":  func() (Body, error) { return read(&b, bytes.NewReader(data), "") },
			"chunked": func() (Body, error) { return read(&b, iotest.HalfReader(bytes.NewReader(data)), "") },
			"gzip":    func() (Body, error) { return read(&b, zipped(data), "GZIP") },
		} {
			body, err := open()
			if size > limit && !fault.Is(err, fault.TooLarge) || size <= limit && (err != nil || !bytes.Equal(body.Bytes, data)) {
				t.Errorf("%s, %d bytes: got %d, %v", form, size, len(body.Bytes), err)
			}
			if body.Release(); b.held.Load() != 0 {
				t.Fatalf("%s, %d bytes: %d are still held", form, size, b.held.Load())
			}
		}
	}
}

func TestBodiesThatCannotBeRead(t *testing.T) {
	var b Bodies
	b.SetLimit(1 << 20)
	for _, c := range []struct {
		body     io.Reader
		encoding string
		want     fault.Code
	}{
		{bytes.NewReader([]byte("this is not gzip")), "gzip", fault.Invalid},
		{io.LimitReader(zipped(make([]byte, 5000)), 20), "gzip", fault.Invalid},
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
	var b Bodies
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
	var b Bodies
	b.SetLimit(8 << 20)
	w, began := new(deadlineRecorder), time.Now()
	body, err := b.Read(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(make([]byte, 8<<20))))
	defer body.Release()
	if err != nil || w.deadline.Before(began.Add(ReadTimeout)) || time.Until(w.deadline) > ReadTimeout {
		t.Errorf("%v; the deadline is in %v", err, time.Until(w.deadline))
	}
}
