package httpsink

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/schema"
)

func senderToNodes(t *testing.T, change func(*schema.Queue), nodes ...*sinktest.Recorder) *Sender {
	return httpTo(t, nodes[0].URL, func(q *schema.Queue) {
		q.URLs, q.Retry.Min, q.Retry.Max = nil, time.Hour, time.Hour
		for _, n := range nodes {
			q.URLs = append(q.URLs, n.URL)
		}
		if change != nil {
			change(q)
		}
	})
}

func TestRequestsSpreadOverTheNodes(t *testing.T) {
	a, b, c := sinktest.NewRecorder(t, nil), sinktest.NewRecorder(t, nil), sinktest.NewRecorder(t, nil)
	s := senderToNodes(t, nil, a, b, c)
	for range 9 {
		sinktest.WantOutcome(t, sendOne(t, s), batcher.Delivered, 200, "")
	}
	if a.Count() != 3 || b.Count() != 3 || c.Count() != 3 {
		t.Errorf("the nodes got %d, %d and %d requests", a.Count(), b.Count(), c.Count())
	}
}

func TestANodeThatFailsRestsAndTheBatchGoesToTheNext(t *testing.T) {
	for reason, reply := range map[string]http.HandlerFunc{
		"HTTP 502": sinktest.Answer(502, "bad gateway"),
		"HTTP 503": sinktest.Answer(503, "starting"),
		"HTTP 504": sinktest.Answer(504, "late"),
		"EOF":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"timeout":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			bad, good := sinktest.NewRecorder(t, reply), sinktest.NewRecorder(t, nil)
			s := senderToNodes(t, func(q *schema.Queue) { q.Timeout = time.Second }, bad, good)
			first := sendOne(t, s)
			sinktest.WantOutcome(t, first, batcher.Delivered, 200, "")
			if r := first.Requests; len(r) != 2 || r[0].URL != bad.URL || r[0].Reason == "" || r[1].Status != 200 {
				t.Errorf("the requests were %+v", r)
			}
			for range 5 {
				sinktest.WantOutcome(t, sendOne(t, s), batcher.Delivered, 200, "")
			}
			nodes := s.Nodes()
			if bad.Count() != 1 || !strings.Contains(nodes[0].Reason, reason) || nodes[1].Failures != 0 {
				t.Errorf("the bad node got %d requests; %+v", bad.Count(), nodes)
			}
		})
	}
}

func TestOtherFailuresAreNotANodesFault(t *testing.T) {
	for _, status := range []int{400, 401, 429, 500} {
		a, b := sinktest.NewRecorder(t, sinktest.Answer(status, "no")), sinktest.NewRecorder(t, nil)
		s := senderToNodes(t, nil, a, b)
		if got := sendOne(t, s); got.Status != status || b.Count() != 0 || s.Nodes()[0].Failures != 0 {
			t.Errorf("%d: got %+v, and the nodes are %+v", status, got, s.Nodes())
		}
	}
}

func TestARestingNodeIsUsedWhenNoOtherAnswers(t *testing.T) {
	var statuses [2]atomic.Int32
	node := func(i int) *sinktest.Recorder {
		return sinktest.NewRecorder(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(int(statuses[i].Load()))
		})
	}
	s := senderToNodes(t, nil, node(0), node(1))
	for _, step := range [][3]int32{{503, 200, 200}, {200, 503, 200}, {503, 503, 503}, {503, 200, 200}} {
		statuses[0].Store(step[0])
		statuses[1].Store(step[1])
		if got := sendOne(t, s); got.Status != int(step[2]) || len(got.Requests) > 2 {
			t.Fatalf("with %v: %+v", step[:2], got)
		}
	}
}

func TestARestGrowsAndEndsWithOneRequest(t *testing.T) {
	a, b := new(node), new(node)
	list := &nodeList{all: []*node{a, b}, backoff: batcher.Backoff{Min: time.Second, Max: time.Second}}
	for _, want := range []float64{20, 40, 80, 160, 160} {
		list.failed(a, &batcher.Request{Began: time.Now(), Took: 10 * time.Second}, 0)
		if a.rest.Seconds() != want {
			t.Fatalf("after %d timeouts of 10s it rests for %v", a.failures, a.rest)
		}
	}
	a.restsUntil = time.Now()
	tries := 0
	for range 10 {
		if list.inOrder()[0] == a {
			tries++
		}
	}
	if tries != 1 {
		t.Errorf("%d requests went to a node that may still hang", tries)
	}
}
