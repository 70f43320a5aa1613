package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// startUpload sends a request's head and the start of its body, and returns once hubd is reading the body.
func startUpload(t *testing.T, d *testkit.Daemon, path string, length int, start string) (net.Conn, *bufio.Reader) {
	t.Helper()
	addr := strings.TrimPrefix(d.URL, "http://")
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n",
		path, addr, length)
	replies := bufio.NewReader(conn)
	if status := nextStatus(t, replies); status != http.StatusContinue {
		t.Fatalf("an upload of %d bytes got %d before it began", length, status)
	}
	_, _ = io.WriteString(conn, start) // hubd may have refused it by now.
	return conn, replies
}

func nextStatus(t *testing.T, replies *bufio.Reader) int {
	t.Helper()
	resp, err := http.ReadResponse(replies, nil) //nolint:bodyclose // The connection is closed, with the body unread.
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode
}

func TestStalledUploadsShutNoPublisherOut(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, "max_request_size: 8MiB\n"+queueConfig(sink.URL, "max_items: 10000"))
	_, first := startUpload(t, d, "/queues/q", 1000, "{")
	for i := range 400 {
		startUpload(t, d, "/queues/q", []int{256 << 10, 8 << 20}[i%2], "{")
	}
	d.Publish("q", "1")
	d.Publish("q", testkit.Events(0, 10000)...)
	if testkit.Long() { // It takes 30 s.
		if status := nextStatus(t, first); status != http.StatusRequestTimeout {
			t.Errorf("a stalled upload got %d", status)
		}
	}
}

func TestAFloodOfLargeBodiesIsRefusedWhileSmallOnesAreStored(t *testing.T) {
	t.Parallel()
	limit := testkit.Size(32<<20, 100<<20)
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("max_request_size: %d\n", limit)+queueConfig(sink.URL, "max_items: 10000"))
	var bomb bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&bomb, gzip.BestSpeed)
	_, _ = zip.Write(bytes.Repeat([]byte(" "), 1<<20))
	_ = zip.Close()
	bombs := strings.Repeat(bomb.String(), 1024) // a gigabyte
	d.Post("/queues/q", bombs, "Content-Encoding: gzip").Want(413)

	blank := strings.Repeat(" ", limit)
	var flood sync.WaitGroup
	var overloaded atomic.Bool
	for i := range testkit.Size(16, 200) {
		flood.Go(func() {
			// The flood goes on until it has been too much.
			for round := 0; round < testkit.Size(1, 5) || !overloaded.Load() && round < 20; round++ {
				body, encoding := blank, "identity"
				if i%2 == 0 {
					body, encoding = bombs, "gzip"
				}
				// A client that is refused in mid-upload may see only the connection close.
				r, err := testkit.Try(t, "POST", d.URL+"/queues/q", body, "Content-Encoding: "+encoding)
				refused := r.Status == 413 || r.Status == 503 && r.Header.Get("Retry-After") != ""
				if err == nil && !refused && (r.Status != 202 || encoding == "gzip") {
					t.Errorf("%s: %d %s", encoding, r.Status, r.Body)
				}
			}
		})
	}
	over := make(chan struct{})
	go func() {
		flood.Wait()
		close(over)
	}()
	defer flood.Wait()
	small := 0
	for running := true; running; small++ {
		d.Publish("q", "1")
		overloaded.Store(overloadRefusals(d) > 0)
		select {
		case <-over:
			running = false
		default:
		}
	}
	if overloadRefusals(d) == 0 {
		t.Error("no request was refused as overloaded")
	}
	d.Post("/queues/q", blank).Want(202) // All the memory has come back.
	t.Logf("%d small requests were stored; hubd's peak was %d MiB; refusals:\n%s",
		small, d.Usage().PeakRSS>>20, metricLines(d, "bulkhub_publish_refusals_total"))
}

func overloadRefusals(d *testkit.Daemon) float64 {
	return scrapeSeries(d)[`bulkhub_publish_refusals_total{code="overloaded"}`]
}

func metricLines(d *testkit.Daemon, name string) (lines string) {
	for line := range strings.Lines(d.Get("/metrics").Body) {
		if strings.HasPrefix(line, name) && !strings.HasSuffix(line, " 0\n") {
			lines += line
		}
	}
	return lines
}

// A reply waits in memory until it is read, so it counts as its request did.
func TestUnreadBulkRepliesAreBounded(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, "max_request_size: 20MiB\n"+queueConfig(sink.URL+"/logs/_bulk", "format: elasticsearch"))
	d.MustCtl("stop", "q")
	body := strings.Repeat(`{"create":{"_index":"`+strings.Repeat("i", 250)+"\"}}\n{}\n", 70_000)
	conn, replies := startUpload(t, d, "/queues/q/_bulk", len(body), body)
	if status := nextStatus(t, replies); status != http.StatusOK {
		t.Fatal(status)
	}
	// A body is charged as it arrives. An eighth of it makes hubd ask for room for all of it.
	_, second := startUpload(t, d, "/queues/q/_bulk", len(body), body[:len(body)/7])
	if status := nextStatus(t, second); status != http.StatusTooManyRequests {
		t.Errorf("a second request got %d", status)
	}
	awaitSeries(t, d, map[string]float64{`publish_refusals_total{code="overloaded"}`: 1})
	_ = conn.Close()
	testkit.Eventually(t, "the memory to come back", func() bool {
		r, _ := testkit.Try(t, "POST", d.URL+"/queues/q", strings.Repeat(" ", len(body)))
		return r.Status == 202
	})
}
