package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func init() {
	register(
		scenario{
			name: "websub", group: "websub",
			about: "a 100 KB feed, signed, to 10,000 subscribers while 100 more hang",
			run:   fanOut{healthy: 10000, hanging: 100}.run,
		},
		scenario{
			name: "websub-crash", group: "websub", base: "websub",
			about: "the same, with a SIGKILL half way",
			run:   fanOut{healthy: 10000, hanging: 100, kill: true}.run,
		},
		scenario{
			name: "websub-100k", group: "websub", optional: true,
			about: "the same to 50,000, while 49,900 more answer 503",
			run:   fanOut{healthy: 50000, hanging: 100, failing: 49900}.run,
		},
	)
}

// fanOut is one ping for a topic with many subscribers, all on one host.
type fanOut struct {
	healthy, hanging, failing int
	kill                      bool
}

// audience is a topic's site and its subscribers, which are numbered: first those that hang, then the healthy ones.
type audience struct {
	fanOut
	feed []byte
	// Once half have the feed, the rest are not served until resume is closed.
	half, resume chan struct{}

	mu            sync.Mutex
	got           []bool
	unique, dupes int
	last          time.Time
}

func (f fanOut) run(t *trial) error {
	f.healthy, f.hanging = max(2, t.scaled(f.healthy)), min(f.hanging, t.scaled(f.hanging))
	f.failing = min(f.failing, t.scaled(f.failing))
	a := &audience{fanOut: f, got: make([]bool, f.healthy), half: make(chan struct{}), resume: make(chan struct{})}
	for n := 0; len(a.feed) < 100_000; n++ {
		a.feed = fmt.Appendf(a.feed, "<entry><id>urn:post:%d</id><title>Post %x</title></entry>\n", n, n*n*n)
	}
	resume := sync.OnceFunc(func() { close(a.resume) })
	if !f.kill {
		resume()
	}
	site := httptest.NewServer(a)
	t.cleanup(func() {
		resume()
		site.Close()
	})
	const config = `websub: {url: "http://hub.example.org/hub", topics: ["*"], allow_networks: [127.0.0.1]}`
	if err := t.startHubd(config); err != nil {
		return err
	}
	topic := site.URL + "/feed"
	subscribers := f.healthy + f.hanging + f.failing
	if err := t.timed("subscribe", func() error { return subscribeAll(t, site.URL, topic, subscribers) }); err != nil {
		return err
	}

	began, conn := time.Now(), connection{addr: t.daemon.addr}
	defer conn.close()
	if err := postToHub(&conn, url.Values{"hub.mode": {"publish"}, "hub.url": {topic}}); err != nil {
		return err
	}
	if f.kill {
		select {
		case <-a.half:
		case <-time.After(patience):
			return fmt.Errorf("half of the subscribers were not reached in %v", patience)
		}
		t.daemon.stop(os.Kill)
		resume()
		if err := t.timed("restart", t.daemon.start); err != nil {
			return err
		}
	}
	since := time.Now()
	proc.Poll(10*time.Minute, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.unique == f.healthy || min(time.Since(a.last), time.Since(since)) > quiet
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	t.figure("all reached", a.last.Sub(began).Seconds(), "s")
	t.record(max(1, a.unique), a.last.Sub(began))
	t.result.Lost, t.result.Dupes = f.healthy-a.unique, a.dupes
	return nil
}

func subscribeAll(t *trial, site, topic string, subscribers int) error {
	const conns = 64
	var group errgroup.Group
	for first := range conns {
		group.Go(func() (err error) {
			conn := connection{addr: t.daemon.addr}
			defer conn.close()
			for n := first; n < subscribers && err == nil; n += conns {
				err = postToHub(&conn, url.Values{
					"hub.mode": {"subscribe"}, "hub.topic": {topic},
					"hub.callback": {fmt.Sprint(site, "/", n)}, "hub.secret": {fmt.Sprint("secret", n)},
				})
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	want := fmt.Sprintf("subscribers: %d\n", subscribers)
	return t.daemon.Await(func() bool {
		status, _ := t.ctl("websub", "status")
		return strings.Contains(status, want)
	})
}

func postToHub(conn *connection, form url.Values) error {
	body := form.Encode()
	return conn.deliver(fmt.Appendf(nil, "POST /hub HTTP/1.1\r\nHost: %s\r\n"+
		"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n%s", conn.addr, len(body), body))
}

var feedBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (a *audience) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n, err := strconv.Atoi(r.URL.Path[1:])
	switch {
	case err != nil:
		_, _ = w.Write(a.feed)
		return
	case r.Method == http.MethodGet:
		_, _ = io.WriteString(w, r.URL.Query().Get("hub.challenge"))
		return
	}
	body := feedBuffers.Get().(*bytes.Buffer)
	defer feedBuffers.Put(body)
	body.Reset()
	_, _ = body.ReadFrom(r.Body) // One that is cut off is not the feed.
	n -= a.hanging
	switch {
	case n < 0:
		<-r.Context().Done()
	case n >= a.healthy || !bytes.Equal(body.Bytes(), a.feed) || r.Header.Get("X-Hub-Signature") == "":
		w.WriteHeader(http.StatusServiceUnavailable)
	case !a.take(n):
		<-a.resume
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// take records an arrival, unless it comes between the half-way mark and the restart.
func (a *audience) take(n int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	select {
	case <-a.resume:
	default:
		if a.unique >= a.healthy/2 {
			return false
		}
	}
	if a.got[n] {
		a.dupes++
		return true
	}
	a.got[n], a.last = true, time.Now()
	a.unique++
	if a.unique == a.healthy/2 {
		close(a.half)
	}
	return true
}
