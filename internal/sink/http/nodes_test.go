package httpsink

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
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

func TestANodeThatRefusesWhatAnotherTakesRests(t *testing.T) {
	for _, status := range []int{302, 400, 401, 403, 404, 410, 413, 422, 429, 500} {
		bad, good := sinktest.NewRecorder(t, sinktest.Answer(status, "no")), sinktest.NewRecorder(t, nil)
		s := senderToNodes(t, nil, bad, good)
		for range 5 {
			sinktest.WantOutcome(t, sendOne(t, s), batcher.Delivered, 200, "")
		}
		nodes := s.Nodes()
		if bad.Count() != 1 || !strings.HasPrefix(nodes[0].Reason, fmt.Sprint("HTTP ", status)) || nodes[1].Failures != 0 {
			t.Errorf("%d: the bad node got %d requests; %+v", status, bad.Count(), nodes)
		}
	}
}

// sendSteps sends one batch for each step, to two nodes that answer with the step's first two statuses.
// The third is the status that the result must have.
func sendSteps(t *testing.T, steps ...[3]int32) (*Sender, batcher.Result) {
	t.Helper()
	var statuses [2]atomic.Int32
	node := func(i int) *sinktest.Recorder {
		return sinktest.NewRecorder(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(int(statuses[i].Load()))
		})
	}
	s := senderToNodes(t, nil, node(0), node(1))
	var got batcher.Result
	for _, step := range steps {
		statuses[0].Store(step[0])
		statuses[1].Store(step[1])
		got = sendOne(t, s)
		if got.Status != int(step[2]) || len(got.Requests) > 2 {
			t.Fatalf("with %v of %v: %+v", step[:2], steps, got)
		}
	}
	return s, got
}

func TestWhatEveryNodeRefusesIsNoNodesFault(t *testing.T) {
	for _, status := range []int32{400, 401, 429, 500} {
		s, got := sendSteps(t, [3]int32{status, status, status})
		if nodes := s.Nodes(); len(got.Requests) != 2 || nodes[0].Failures+nodes[1].Failures != 0 {
			t.Errorf("%d: got %+v, and the nodes are %+v", status, got, nodes)
		}
	}
}

func TestABadNodeDoesNotHideAnItemsFault(t *testing.T) {
	for _, bad := range []int32{401, 429, 500, 503} {
		sendSteps(t, [3]int32{bad, 400, 400})
		sendSteps(t, [3]int32{400, bad, 400})
	}
	sendSteps(t, [3]int32{401, 500, 500})
	sendSteps(t, [3]int32{500, 503, 500})
}

func TestARefusalThatProvedWrongBlamesNoItem(t *testing.T) {
	for _, bad := range []int32{400, 413, 500} {
		sendSteps(t, [3]int32{bad, 200, 200}, [3]int32{bad, 503, 503}, [3]int32{bad, 429, 429}, [3]int32{bad, 503, 503})
	}
	// The node is believed again once it has taken a batch.
	sendSteps(t, [3]int32{400, 200, 200}, [3]int32{200, 503, 200}, [3]int32{400, 503, 400})
}

// The one node that is left may only have a lower limit than the others had.
func TestARefusalThatProvedWrongStillHalvesABatch(t *testing.T) {
	s, _ := sendSteps(t, [3]int32{413, 200, 200}, [3]int32{413, 503, 503})
	sinktest.WantOutcome(t, s.Send(t.Context(), sinktest.Items(queue.JSON, "1", "2")), batcher.TooLarge, 413, "")
}

func TestARefusalDoesNotWaitForARestingNode(t *testing.T) {
	_, got := sendSteps(t, [3]int32{503, 200, 200}, [3]int32{503, 400, 400})
	if len(got.Requests) != 1 {
		t.Errorf("the requests were %+v", got.Requests)
	}
}

func TestOneNodesRetryAfterHoldsUpNoOther(t *testing.T) {
	slow := sinktest.NewRecorder(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	busy := sinktest.NewRecorder(t, sinktest.Answer(429, "busy"))
	s := senderToNodes(t, nil, slow, busy)
	for range 2 {
		if got := sendOne(t, s); got.Verdict != batcher.Retry || got.RetryAfter != 0 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestARestingNodeIsUsedWhenNoOtherAnswers(t *testing.T) {
	sendSteps(t, [3]int32{503, 200, 200}, [3]int32{200, 503, 200}, [3]int32{503, 503, 503}, [3]int32{503, 200, 200})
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
