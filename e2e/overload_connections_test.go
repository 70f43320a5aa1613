package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// holdConnections opens connections to a URL, sends the start of a request on each, and leaves them open.
func holdConnections(t *testing.T, url string, count int, start string) {
	t.Helper()
	for range count {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		// The write blocks while hubd does not read, and fails if hubd closes the connection.
		go func() { _, _ = io.WriteString(conn, start) }()
	}
}

func startOfUpload(path string, length, sent int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n", path, length) +
		strings.Repeat(" ", sent)
}

func TestHeldConnectionsLeaveDescriptorsForEveryoneElse(t *testing.T) {
	t.Parallel()
	descriptors := testkit.Size(256, 1024)
	limit := testkit.WithWrapper(testkit.Need(t, "prlimit"), fmt.Sprint("--nofile=", descriptors))
	for name, start := range map[string]string{
		"silent":       "",
		"kept alive":   "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n",
		"in a header":  "GET /healthz HTTP/1.1\r\nHo",
		"in its body":  startOfUpload("/hooks/a", 100, 1),
		"when refused": startOfUpload("/api/reload", 100, 1),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sink := testkit.NewSink(t)
			d := testkit.Start(t, "public_listen: 127.0.0.1:0\ninbox: {}\n"+queueConfig(sink.URL, "max_items: 1"), limit)
			holdConnections(t, d.PublicURL, descriptors+76, start)
			holdConnections(t, d.URL, descriptors/2, start)
			// These wait behind the others, so by now hubd has seen them all.
			testkit.Do(t, "POST", d.PublicURL+"/hooks/a", "honest").Want(200)
			d.Publish("q", "1")
			sink.WaitLines(1)
			d.MustCtl("status")
			d.WaitLog("being closed to make room")
			if strings.Contains(d.Logs(), "too many open files") {
				t.Error("hubd ran out of descriptors")
			}
		})
	}
}

func TestUploadsThatStallInMidBodyGiveWay(t *testing.T) {
	t.Parallel()
	maxRequest := testkit.Size(8<<20, 100<<20)
	d := testkit.Start(t, fmt.Sprintf("max_request_size: %d\n", maxRequest)+
		queueConfig(testkit.NewSink(t).URL, "max_items: 10000"))
	for _, length := range []int{200_000, 8 << 20} {
		holdConnections(t, d.URL, testkit.Size(350, 1000), startOfUpload("/queues/q", length, 70_000))
	}
	for _, events := range []int{2000, 100_000, 2000} {
		d.Publish("q", testkit.Events(0, events)...)
	}
	d.Post("/queues/q", strings.Repeat(" ", maxRequest)).Want(202)
	t.Logf("hubd's peak was %d MiB", d.Usage().PeakRSS>>20)
}

func TestFewConnectionsMayStallInALongHeader(t *testing.T) {
	d, _ := queueTo(t, "/", "max_items: 1")
	const kept = 256
	stalled := testkit.Size(kept+100, 8000)
	long := "X-Long: " + strings.Repeat("a", 60_000)
	holdConnections(t, d.URL, stalled, "POST /queues/q HTTP/1.1\r\nHost: 127.0.0.1\r\n"+long)
	d.Publish("q", "1")
	testkit.Eventually(t, "the excess to be closed", func() bool {
		return scrapeSeries(d)[`bulkhub_connections_evicted_total{listener="listen"}`] >= float64(stalled-kept)
	})
	d.Post("/queues/q", "2", long).Want(202)
	t.Logf("hubd's peak was %d MiB", d.Usage().PeakRSS>>20)
}
