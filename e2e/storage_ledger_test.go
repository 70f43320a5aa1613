package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func storageOK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ledger is the publisher and the destination of a queue, and knows what became of each event.
// It keeps no bodies, so it can take millions.
type ledger struct {
	t           *testing.T
	url         string
	size        int // of an event, about; it does not compress
	rejectEvery int // the destination answers 400 to each batch with such an event
	down        atomic.Bool
	next, acks  atomic.Int64

	mu        sync.Mutex
	acked     map[int]bool
	delivered map[int]int
}

func newLedger(t *testing.T, size, rejectEvery int) *ledger {
	l := &ledger{t: t, size: size, rejectEvery: rejectEvery, acked: map[int]bool{}, delivered: map[int]int{}}
	server := httptest.NewServer(l)
	t.Cleanup(server.Close)
	l.url = server.URL
	return l
}

// ledgerBatch is the max_items of a ledger's queue.
const ledgerBatch = 200

// config has one queue, q, with more keys.
func (l *ledger) config(keys string) string {
	return fmt.Sprintf("queues:\n  - {id: q, url: %q, max_items: %d, retry: {min: 10ms, max: 50ms}, %s}\n",
		l.url, ledgerBatch, keys)
}

var ledgerNoise = func() string {
	noise := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return base64.StdEncoding.EncodeToString(noise)
}()

func (l *ledger) event(n int) string {
	at := n % 10_007 * l.size % (len(ledgerNoise) - l.size)
	return `{"n":` + strconv.Itoa(n) + `,"pad":"` + ledgerNoise[at:at+l.size] + `"}`
}

// number reads an event's number, and requires the rest to be as published.
func (l *ledger) number(event string) int {
	digits, _, _ := strings.Cut(strings.TrimPrefix(event, `{"n":`), ",")
	n, _ := strconv.Atoi(digits)
	if n < 1 || int64(n) > l.next.Load() || event != l.event(n) {
		l.t.Errorf("this was never published: %.200q", event)
	}
	return n
}

func (l *ledger) rejects(n int) bool { return l.rejectEvery > 0 && n%l.rejectEvery == 0 }

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || l.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	var batch []int
	for line := range strings.Lines(string(body)) {
		batch = append(batch, l.number(strings.TrimSuffix(line, "\n")))
	}
	if slices.ContainsFunc(batch, l.rejects) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, n := range batch {
		l.delivered[n]++
	}
}

// publish posts new events in one request. The status is 0 if there was no answer.
func (l *ledger) publish(d *testkit.Daemon, count int) testkit.Response {
	first := int(l.next.Add(int64(count))) - count + 1
	events := make([]string, count)
	for i := range events {
		events[i] = l.event(first + i)
	}
	r, _ := testkit.Try(l.t, http.MethodPost, d.URL+"/queues/q", strings.Join(events, "\n"))
	if r.Status == http.StatusAccepted {
		l.mu.Lock()
		defer l.mu.Unlock()
		for i := range events {
			l.acked[first+i] = true
		}
		l.acks.Add(int64(count))
	}
	return r
}

// fill publishes ever smaller requests until even one event is refused, and returns that refusal.
func (l *ledger) fill(d *testkit.Daemon) (r testkit.Response) {
	for _, count := range []int{100, 10, 1} {
		for r.Status = http.StatusAccepted; r.Status == http.StatusAccepted; {
			r = l.publish(d, count)
			if l.acks.Load()*int64(l.size) > 100<<20 {
				l.t.Fatal("there is no end to the room")
			}
		}
	}
	return r
}

func (l *ledger) awaitIntake(d *testkit.Daemon) {
	l.t.Helper()
	testkit.Eventually(l.t, "intake to resume", func() bool { return l.publish(d, 100).Status == http.StatusAccepted })
}

// tally is what became of the events, once none waits.
type tally struct{ Acked, Delivered, Dead, Duplicates, Lost, Unacked int }

// drain lets the queue empty, and sums up.
func (l *ledger) drain(d *testkit.Daemon) (sum tally) {
	l.t.Helper()
	l.down.Store(false)
	d.MustCtl("drain", "q")
	dead := map[int]bool{}
	for it, err := range ctl.Decode[ctl.Item](storageClient(l.t, d).DeadLetters(l.t.Context(), "q", nil, 0)) {
		storageOK(l.t, err)
		n := l.number(it.Body())
		dead[n] = true
		if !l.rejects(n) || it.Status != http.StatusBadRequest {
			l.t.Errorf("event %d is a dead letter: %d %s", n, it.Status, it.Reason)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	sum = tally{Acked: len(l.acked), Delivered: len(l.delivered), Dead: len(dead)}
	for n := range l.acked {
		if l.delivered[n] == 0 && !dead[n] {
			sum.Lost++
		}
	}
	for _, times := range l.delivered {
		sum.Duplicates += times - 1
	}
	sum.Unacked = sum.Delivered + sum.Dead + sum.Lost - sum.Acked
	return sum
}

// wantExact drains the queue, and requires each acknowledged event once and no other.
func (l *ledger) wantExact(d *testkit.Daemon) tally {
	l.t.Helper()
	sum := l.drain(d)
	if sum.Acked == 0 || sum.Lost+sum.Duplicates+sum.Unacked > 0 {
		l.t.Fatalf("%+v", sum)
	}
	return sum
}

func storageClient(t *testing.T, d *testkit.Daemon) *ctl.Client {
	client, err := ctl.New(ctl.Target{Socket: d.Socket})
	storageOK(t, err)
	t.Cleanup(client.Close)
	return client
}

func storageStatus(t *testing.T, d *testkit.Daemon, id string) (status ctl.Queue, waiting uint64) {
	t.Helper()
	client := storageClient(t, d)
	defer client.Close()
	status, err := client.Queue(t.Context(), id)
	storageOK(t, err)
	for _, sub := range status.Subqueues {
		waiting += sub.Items
	}
	return status, waiting
}
