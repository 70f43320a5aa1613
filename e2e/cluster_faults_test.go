package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const (
	clusterPublishers = 12
	clusterPerRequest = 5
)

// clusterLoad is publishers that each number their events, and repeat a request
// on any node until it is acknowledged. A publisher's events share a key, and so a subqueue.
type clusterLoad struct {
	t      *testing.T
	queues []string
	urls   [2]atomic.Value
	stop   context.CancelFunc
	ended  sync.WaitGroup
	acked  [clusterPublishers]atomic.Int64

	mu      sync.Mutex
	arrived [clusterPublishers]int64
	repeats int
}

// ServeHTTP is the destination. It requires that first arrivals are in order and leave nothing out.
func (l *clusterLoad) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range strings.Lines(string(body)) {
		var p, n int64
		_, err := fmt.Sscanf(line, `{"p":%d,"n":%d}`, &p, &n)
		switch {
		case err != nil || n > l.arrived[p]:
			l.t.Errorf("%q arrived after only %d of its publisher's events (%v)", line, l.arrived[p], err)
			l.arrived[p] = n + 1
		case n == l.arrived[p]:
			l.arrived[p]++
		default:
			l.repeats++
		}
	}
}

func (l *clusterLoad) start() {
	var running context.Context
	running, l.stop = context.WithCancel(l.t.Context())
	for p := range clusterPublishers {
		l.ended.Go(func() {
			pace := time.NewTicker(50 * time.Millisecond)
			defer pace.Stop()
			for node := p; running.Err() == nil; node++ {
				first, body := l.acked[p].Load(), ""
				for n := range int64(clusterPerRequest) {
					body += fmt.Sprintf(`{"p":%d,"n":%d}`+"\n", p, first+n)
				}
				for _, queue := range l.queues {
					<-pace.C
					for !l.post(node, queue, body) && l.t.Context().Err() == nil {
						node++
						<-pace.C
					}
				}
				l.acked[p].Add(clusterPerRequest)
			}
		})
	}
	l.t.Cleanup(l.ended.Wait)
}

func (l *clusterLoad) post(node int, queue, body string) bool {
	ctx, cancel := context.WithTimeout(l.t.Context(), time.Second) // A frozen node never answers.
	defer cancel()
	url := l.urls[node%2].Load().(string) + "/queues/" + queue
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+clusterToken)
	req.Header.Set("Idempotency-Key", "again")
	resp, err := testkit.Client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusAccepted && resp.StatusCode != http.StatusServiceUnavailable {
		l.t.Errorf("a publisher got %d: %s", resp.StatusCode, answer)
	}
	return resp.StatusCode == http.StatusAccepted
}

// awaitArrivals waits until each publisher has had so many more events delivered than are acknowledged now.
func (l *clusterLoad) awaitArrivals(more int64) (total int) {
	l.t.Helper()
	var want [clusterPublishers]int64
	for p := range want {
		want[p] = l.acked[p].Load() + more
		total += int(want[p])
	}
	testkit.Eventually(l.t, "every publisher's events", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for p := range want {
			if l.arrived[p] < want[p] {
				return false
			}
		}
		return true
	})
	return total
}

// resumes waits for events that were published after a fault. Only the long form,
// which has the machine to itself, holds that to a time.
func (l *clusterLoad) resumes(fault string) {
	l.t.Helper()
	began := time.Now()
	l.awaitArrivals(2 * clusterPerRequest)
	took := time.Since(began).Round(100 * time.Millisecond)
	l.t.Logf("%s: delivery resumed in %v", fault, took)
	if testkit.Long() && took > 10*time.Second {
		l.t.Errorf("%s: that is over 10 s", fault)
	}
}

var electionLine = regexp.MustCompile(`(\S+ \S+) \[INF\] JetStream cluster new \w+ leader`)

// resumesAfterElection is resumes for a fault in NATS, whose elections take as long as they take.
func (l *clusterLoad) resumesAfterElection(c testCluster, fault string) {
	l.t.Helper()
	began := time.Now()
	l.awaitArrivals(2 * clusterPerRequest)
	resumed, elected := time.Now(), began
	for _, s := range c.Servers {
		for _, line := range electionLine.FindAllStringSubmatch(s.Stderr.String(), -1) {
			if at, _ := time.ParseInLocation("2006/01/02 15:04:05.000000", line[1], time.Local); at.After(elected) {
				elected = at
			}
		}
	}
	l.t.Logf("%s: delivery resumed in %.1f s, of which NATS took %.1f s to elect",
		fault, resumed.Sub(began).Seconds(), elected.Sub(began).Seconds())
	if testkit.Long() && resumed.Sub(began) > 10*time.Second && resumed.Sub(elected) > 3*time.Second {
		l.t.Errorf("%s: that is over 10 s, and not for want of a leader", fault)
	}
}

// underClusterFaults runs faults under load, and then accounts for every acknowledged event.
func underClusterFaults(t *testing.T, faults func(c testCluster, l *clusterLoad, nodes *[2]clusterNode)) {
	l := &clusterLoad{t: t, queues: []string{"events"}}
	destination := httptest.NewServer(l)
	t.Cleanup(destination.Close)
	config := fmt.Sprintf("queues:\n  - {id: events, url: %q, concurrency: 4, key: p, max_items: 100}\n", destination.URL)
	var index string
	if os.Getenv("BULKHUB_OPENSEARCH_URL") != "" {
		search := testkit.OpenSearch(t)
		index, l.queues = search.CreateIndex(""), append(l.queues, "search")
		config += fmt.Sprintf("  - {id: search, url: %q, format: elasticsearch, index: %s, concurrency: 2}\n",
			search.URL, index)
	}
	c := startTestCluster(t)
	nodes := [2]clusterNode{c.node(config), c.node(config)}
	for i, n := range nodes {
		l.urls[i].Store(n.URL)
	}
	l.start()
	l.awaitArrivals(4 * clusterPerRequest)
	for range testkit.Size(1, 3) {
		faults(c, l, &nodes)
	}
	l.stop()
	l.ended.Wait()
	total := l.awaitArrivals(0)
	nodes[0].WaitCount("events", 0)
	for _, n := range nodes {
		if damaged := n.queue("events").Counters.Damaged; damaged > 0 {
			t.Errorf("%d items were counted as damaged", damaged)
		}
	}
	l.mu.Lock()
	t.Logf("%d events were acknowledged and arrived, with %d repeats", total, l.repeats)
	l.mu.Unlock()
	t.Run("OpenSearch holds each once", func(t *testing.T) {
		search := testkit.OpenSearch(t)
		nodes[0].WaitCount("search", 0)
		search.WaitCount(index, total)
	})
}

// awaitBothHold waits until each node delivers some of the events.
func awaitBothHold(t *testing.T, nodes *[2]clusterNode) {
	t.Helper()
	testkit.Eventually(t, "both nodes to hold a subqueue", func() bool {
		held := map[string]bool{}
		for _, s := range nodes[0].queue("events").Subqueues {
			held[s.Node] = true
		}
		return held[nodes[0].name()] && held[nodes[1].name()]
	})
}

func TestClusterOutlivesItsNodes(t *testing.T) {
	t.Parallel()
	underClusterFaults(t, func(c testCluster, l *clusterLoad, nodes *[2]clusterNode) {
		awaitBothHold(t, nodes)
		nodes[0].Kill()
		if err := os.RemoveAll(nodes[0].DataDir); err != nil {
			t.Fatal(err)
		}
		l.resumes("a node killed and its folder deleted")
		nodes[0].Start()

		awaitBothHold(t, nodes)
		nodes[1].Signal(syscall.SIGSTOP)
		l.resumes("a node frozen")
		nodes[1].Signal(syscall.SIGCONT)
		l.resumes("the node thawed")

		awaitBothHold(t, nodes)
		nodes[0].Stop()
		l.resumes("a node stopped")
		nodes[0].Start()
	})
}

func TestClusterOutlivesItsServers(t *testing.T) {
	t.Parallel()
	underClusterFaults(t, func(c testCluster, l *clusterLoad, nodes *[2]clusterNode) {
		for _, stream := range []string{"bulkhub_log", "bulkhub_state"}[:testkit.Size(1, 2)] {
			c.leader(stream).Stop(os.Kill)
			l.resumesAfterElection(c, "the leader of "+stream+" killed")
			c.startServers()
		}

		if testkit.Long() {
			frozen := c.leader("bulkhub_log")
			frozen.Signal(syscall.SIGSTOP)
			l.resumesAfterElection(c, "the leader frozen")
			frozen.Signal(syscall.SIGCONT)
			l.resumes("the leader thawed")
		}

		c.Kill()
		for _, n := range nodes {
			n.Kill()
		}
		c.startServers()
		began := time.Now()
		for _, n := range nodes {
			n.Start()
		}
		t.Logf("the nodes took %v to start", time.Since(began).Round(100*time.Millisecond))
		l.resumes("everything killed and restarted")
	})
}

func TestClusterWithoutQuorumRefusesAndResumes(t *testing.T) {
	t.Parallel()
	sink, c := testkit.NewSink(t), startTestCluster(t)
	config := fmt.Sprintf("endpoints: [{id: e, type: t}]\nqueues: [{id: q, url: %q}]", sink.URL)
	a, b := c.node(config), c.node(config)
	a.publish("q", `"before"`)
	a.WaitCount("q", 0)

	c.Servers[0].Stop(os.Kill)
	c.Servers[1].Stop(os.Kill)
	refusal := a.Admin(http.MethodPost, "/queues/q", `"refused"`).Want(http.StatusServiceUnavailable, "NATS")
	if refusal.Header.Get("Retry-After") == "" {
		t.Error("the 503 has no Retry-After")
	}
	a.awaitReady(http.StatusServiceUnavailable)
	const what = "the answer to an event that may have a new subscriber"
	testkit.EventuallyEqual(t, what, http.StatusServiceUnavailable, func() int {
		return a.Admin(http.MethodPost, "/publish/e", "{}").Status
	})
	a.Get("/healthz").Want(http.StatusOK)
	if status := a.Ctl("status"); status.Code != 1 || !strings.Contains(status.Stdout+status.Stderr, "NATS") {
		t.Errorf("hubctl status gave %+v", status)
	}
	b.Stop()

	c.startServers()
	a.awaitReady(http.StatusOK)
	testkit.Eventually(t, "a publish", func() bool {
		return a.Admin(http.MethodPost, "/queues/q", `"after"`).Status == http.StatusAccepted
	})
	testkit.Eventually(t, "its delivery", func() bool {
		return strings.Contains(strings.Join(sink.Lines(), ""), "after")
	})
	if logs := a.Logs() + b.Logs() + refusal.Body; strings.Contains(logs, c.Password) {
		t.Errorf("the NATS password shows:\n%s", logs)
	}
}
