package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// The soak is made of cycles, each with an outage and two reloads.
const (
	soakLength = 15 * time.Minute
	soakCycle  = 30 * time.Second
)

func init() {
	register(scenario{name: "soak", group: "soak", optional: true, about: "all features at once for 15 minutes, with reloads and outages; give it -rounds 1", run: runSoak})
}

// soak is one daemon under every kind of work, at a steady pace.
type soak struct {
	*trial
	books   *ledger
	site    string // the destinations, and WebSub's topic and subscribers
	control *ctl.Client
	client  *client.Client
	http    *http.Client
	cycle   time.Duration
	samples map[string][]float64
}

// config is the daemon's after a number of reloads. Each changes URLs and concurrency, and replaces one queue.
func (s *soak) config(reloads int) string {
	return strings.NewReplacer(
		"SITE", s.site, "TO", fmt.Sprint(s.site, "/to/", reloads), "WIDTH", fmt.Sprint([]int{2, 4, 1, 3}[reloads%4]),
		"EXTRA", fmt.Sprint("extra", reloads), "RETRY", "retry: {min: 50ms, max: 1s}",
	).Replace(`
auth: {admin_token: ` + soakToken + `}
queues:
  - {id: plain, url: "TO", max_items: 500, concurrency: WIDTH, compression: gzip, RETRY}
  - {id: keyed, url: "TO", max_items: 200, concurrency: WIDTH, key: key, RETRY}
  - {id: capped, url: "TO", max_items: 50, max_size: 1MiB, when_full: drop_oldest, RETRY}
  - {id: search, url: "TO/_bulk", format: elasticsearch, index: "soak-%Y.%m.%d", concurrency: WIDTH, RETRY}
  - {id: scripted, url: "TO", max_items: 100, subscribe: {type: scripted}, RETRY}
  - {id: EXTRA, url: "TO", max_items: 1000, min_items: 1000}
endpoints: [{id: in, type: in}]
subscriptions:
  - {id: relay, type: in, handler: {name: pass-through, config: {callback: "TO", concurrency: WIDTH, RETRY}}}
  - {id: script, type: in, handler: {name: transmogrify, config: {script: '` + soakScript("script") + `'}}}
inbox:
  senders:
    kept: {forward: {url: "TO", RETRY}}
websub: {url: "http://hub.example.org/hub", topics: [advice, "SITE/feed"], allow_networks: [127.0.0.1]}
`)
}

const soakToken = "the-token-of-a-soak"

func soakScript(stream string) string {
	return `function(sub_tags, pub_tags, data) { publish("scripted", [], {stream: "` + stream + `", n: data.n}) }`
}

func runSoak(t *trial) (err error) {
	s := &soak{trial: t, books: newLedger(), samples: map[string][]float64{}}
	length := time.Duration(t.scaled(int(soakLength)))
	s.cycle = min(soakCycle, length)
	site := httptest.NewServer(s.books.routes())
	t.cleanup(site.Close)
	s.site = site.URL
	s.http = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	t.cleanup(s.http.CloseIdleConnections)
	if err := t.startHubd(s.config(0)); err != nil {
		return err
	}
	if s.control, err = ctl.New(ctl.Target{Socket: filepath.Join(t.daemon.dir, "data", "hubd.sock")}); err != nil {
		return err
	}
	t.cleanup(s.control.Close)
	if s.client, err = client.New(client.Options{URL: "http://" + t.daemon.addr, Token: soakToken}); err != nil {
		return err
	}
	t.cleanup(s.client.Close)
	if err := errors.Join(s.subscribe("advice", "steady"), s.subscribe(s.site+"/feed", "steady")); err != nil {
		return err
	}
	if err := t.daemon.Await(func() bool {
		status, _ := s.control.WebSub(context.Background())
		return status.Subscribers == 2
	}); err != nil {
		return err
	}

	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), length)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range s.chores() {
		group.Go(func() error { return c.repeat(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%w\n%s", err, proc.Tail(t.daemon.Stderr.String(), 1000))
	}
	elapsed := time.Since(began)
	err = s.settle()
	s.reportLevels()
	t.record(s.books.total(), elapsed)
	return err
}

// chore is a step that is taken at a steady pace. It is never interrupted, so that each request's outcome is known.
type chore struct {
	name  string
	every time.Duration
	step  func(round int) error
}

func (c chore) repeat(ctx context.Context) error {
	tick := time.NewTicker(c.every)
	defer tick.Stop()
	for round := 0; ctx.Err() == nil; round++ {
		if err := c.step(round); err != nil {
			return fmt.Errorf("%s, round %d: %w", c.name, round, err)
		}
		select {
		case <-ctx.Done():
		case <-tick.C:
		}
	}
	return nil
}

// call makes a request of the daemon that must succeed.
func (s *soak) call(method, path, contentType, body string) (string, error) {
	req, err := http.NewRequest(method, "http://"+s.daemon.addr+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+soakToken)
	req.Header.Set("Content-Type", contentType)
	resp, err := s.http.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode > 299 {
		err = fmt.Errorf("%s %s: %s: %.300s", method, path, resp.Status, reply)
	}
	return string(reply), err
}

// levels are what must not grow. Those with a metric come from the daemon's own report.
var levels = []struct {
	name, metric, unit string
	scale              float64
}{
	{"memory", "process_resident_memory_bytes", "MiB", 1 << 20},
	{"heap goal", "go_memstats_next_gc_bytes", "MiB", 1 << 20},
	{"goroutines", "go_goroutines", "", 1},
	{"descriptors", "process_open_fds", "", 1},
	{"disk", "", "MiB", 1 << 20},
	{"series", "", "", 1},
}

func (s *soak) sample(int) error {
	text, err := s.call("GET", "/metrics", "", "")
	if err != nil {
		return err
	}
	measured := map[string]float64{"disk": float64(s.daemon.diskUse()), "series": float64(strings.Count(text, "\nbulkhub_"))}
	for _, l := range levels {
		value := measured[l.name]
		if _, rest, found := strings.Cut(text, "\n"+l.metric+" "); found {
			_, _ = fmt.Sscan(rest, &value)
		}
		s.samples[l.name] = append(s.samples[l.name], value/l.scale)
	}
	return nil
}

// reportLevels sets the median of the second fifth of the run, when all is warm, against that of the last.
func (s *soak) reportLevels() {
	for _, l := range levels {
		var medians []float64
		for part := range slices.Chunk(s.samples[l.name], (len(s.samples[l.name])+4)/5) {
			medians = append(medians, quantile(part, 0.5))
		}
		fmt.Fprintf(os.Stderr, "%s by fifths: %.1f %s\n", l.name, medians, l.unit)
		s.figure(l.name+" early", medians[min(1, len(medians)-1)], l.unit)
		s.figure(l.name+" late", medians[len(medians)-1], l.unit)
	}
}

// settle waits for all queues to empty, and checks the books.
func (s *soak) settle() error {
	ctx := context.Background()
	var all []ctl.Queue
	var err error
	var dropped int
	proc.Poll(patience, func() bool {
		err = errors.Join(s.work(0), s.tendDead(0))
		if err == nil {
			all, err = s.control.Queues(ctx)
		}
		for _, q := range all {
			if q.ID == "capped" {
				dropped = int(q.Counters.Dropped)
			}
			for _, sub := range q.Subqueues {
				if sub.Items+q.Dead > 0 {
					err = errors.Join(err, fmt.Errorf("%s is stuck: %+v", sub.Name, sub))
				}
			}
		}
		if err == nil {
			s.result.Lost, s.result.Dupes, err = s.books.audit(dropped)
		}
		return err == nil
	})
	var sum ctl.Counters
	for _, q := range all {
		c := q.Counters
		if c.Published+c.Replayed != c.Delivered+c.Rejected+c.Removed+c.Dropped || c.Damaged > 0 {
			err = errors.Join(err, fmt.Errorf("the counters of %s do not add up: %+v", q.ID, c))
		}
		if want, known := s.books.publishedTo(q.ID); known && c.Published != want {
			err = errors.Join(err, fmt.Errorf("%s counts %d published, and %d were acknowledged", q.ID, c.Published, want))
		}
		sum.Rejected, sum.Replayed = sum.Rejected+c.Rejected, sum.Replayed+c.Replayed
	}
	if purged := s.books.purged; sum.Rejected != sum.Replayed+purged {
		err = errors.Join(err, fmt.Errorf("%d were rejected, but %d replayed and %d purged", sum.Rejected, sum.Replayed, purged))
	}
	s.figure("events", float64(s.books.total()), "")
	s.figure("dropped", float64(dropped), "")
	s.figure("dead letters", float64(sum.Rejected), "")
	s.figure("queues left", float64(len(all)), "")
	return err
}
