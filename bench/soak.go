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
	register(scenario{
		name: "soak", group: "soak", optional: true, run: runSoak,
		about: "all features at once for 15 minutes, with reloads and outages; give it -rounds 1",
	})
}

// soak is one daemon under every kind of work, at a steady pace.
type soak struct {
	*trial
	ledger  *ledger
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
  - id: script
    type: in
    handler: {name: transmogrify, config: {script: '` + soakScript("script") + `'}}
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

// start runs the destinations and the daemon, and gives each WebSub topic a subscriber that stays.
func (s *soak) start() (err error) {
	site := httptest.NewServer(s.ledger.routes())
	s.cleanup(site.Close)
	s.site = site.URL
	s.http = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	s.cleanup(s.http.CloseIdleConnections)
	if err := s.startHubd(s.config(0)); err != nil {
		return err
	}
	s.control, err = ctl.New(ctl.Target{Socket: filepath.Join(s.daemon.dir, "data", "hubd.sock")})
	if err != nil {
		return err
	}
	s.cleanup(s.control.Close)
	s.client, err = client.New(client.Options{URL: "http://" + s.daemon.addr, Token: soakToken})
	if err != nil {
		return err
	}
	s.cleanup(s.client.Close)
	if err := errors.Join(s.subscribe("advice", "steady"), s.subscribe(s.site+"/feed", "steady")); err != nil {
		return err
	}
	return s.daemon.Await(func() bool {
		status, _ := s.control.WebSub(context.Background())
		return status.Subscribers == 2
	})
}

func runSoak(t *trial) error {
	length := time.Duration(t.scaled(int(soakLength)))
	s := &soak{trial: t, ledger: newLedger(), cycle: min(soakCycle, length), samples: map[string][]float64{}}
	if err := s.start(); err != nil {
		return err
	}

	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), length)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range s.tasks() {
		group.Go(func() error { return task.repeat(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%w\n%s", err, proc.Tail(t.daemon.Stderr.String(), 1000))
	}
	elapsed := time.Since(began)
	err := s.settle()
	s.reportLevels()
	t.record(s.ledger.total(), elapsed)
	return err
}

// task is a step that is taken at a steady pace. It is never interrupted, so that each request's outcome is known.
type task struct {
	name  string
	every time.Duration
	step  func(round int) error
}

func (t task) repeat(ctx context.Context) error {
	tick := time.NewTicker(t.every)
	defer tick.Stop()
	for round := 0; ctx.Err() == nil; round++ {
		if err := t.step(round); err != nil {
			return fmt.Errorf("%s, round %d: %w", t.name, round, err)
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
	measured := map[string]float64{
		"disk":   float64(s.daemon.diskUse()),
		"series": float64(strings.Count(text, "\nbulkhub_")),
	}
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

// settle waits for all queues to empty, and checks that every event is accounted for.
func (s *soak) settle() error {
	var queues []ctl.Queue
	var err error
	proc.Poll(patience, func() bool {
		queues, err = s.emptyQueues()
		if err == nil {
			s.result.Lost, s.result.Dupes, err = s.ledger.audit(droppedOf(queues))
		}
		return err == nil
	})
	s.figure("events", float64(s.ledger.total()), "")
	s.figure("dropped", float64(droppedOf(queues)), "")
	s.figure("queues left", float64(len(queues)), "")
	return errors.Join(err, s.checkCounters(queues))
}

// emptyQueues deals with the inbox and the dead letters once more, and fails if a queue still holds anything.
func (s *soak) emptyQueues() ([]ctl.Queue, error) {
	if err := errors.Join(s.work(0), s.handleDead(0)); err != nil {
		return nil, err
	}
	queues, err := s.control.Queues(context.Background())
	for _, q := range queues {
		for _, sub := range q.Subqueues {
			if sub.Items+q.Dead > 0 {
				err = errors.Join(err, fmt.Errorf("%s is stuck: %+v", sub.Name, sub))
			}
		}
	}
	return queues, err
}

// droppedOf returns how many items the queue with drop_oldest has dropped.
func droppedOf(queues []ctl.Queue) int {
	for _, q := range queues {
		if q.ID == "capped" {
			return int(q.Counters.Dropped)
		}
	}
	return 0
}

// checkCounters compares the counters of empty queues with each other, and with the ledger.
func (s *soak) checkCounters(queues []ctl.Queue) error {
	var errs []error
	var rejected, replayed uint64
	for _, q := range queues {
		c := q.Counters
		if c.Published+c.Replayed != c.Delivered+c.Rejected+c.Removed+c.Dropped || c.Damaged > 0 {
			errs = append(errs, fmt.Errorf("the counters of %s do not add up: %+v", q.ID, c))
		}
		if want, known := s.ledger.publishedTo(q.ID); known && c.Published != want {
			errs = append(errs, fmt.Errorf("%s counts %d published, and %d were acknowledged", q.ID, c.Published, want))
		}
		rejected += c.Rejected
		replayed += c.Replayed
	}
	if purged := s.ledger.purged; rejected != replayed+purged {
		errs = append(errs, fmt.Errorf("%d were rejected, but %d replayed and %d purged", rejected, replayed, purged))
	}
	s.figure("dead letters", float64(rejected), "")
	return errors.Join(errs...)
}
