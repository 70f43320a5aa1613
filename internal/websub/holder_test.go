package websub

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/cluster"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/queue/queuetest"
	"github.com/bulkhub/bulkhub/schema"
)

// rig is a hub on a real disk, for what cannot be arranged from outside.
type rig struct {
	*holder
	t       *testing.T
	dir     string
	disk    *disk.Backend
	feature *Feature
	sink    *testkit.Sink
	// forgetful drops the progress that is saved, as a crash would.
	forgetful atomic.Bool
	// deposed says that another node has the lease, and the holder is yet to be closed.
	deposed atomic.Bool
	// storage is the size that the disk claims to have, or 0 if it does not tell.
	storage atomic.Int64
}

type rigBackend struct {
	queue.Backend
	rig *rig
}

func (b rigBackend) Update(key string, change func([]byte) ([]byte, error)) error {
	if b.rig.forgetful.Load() && strings.HasPrefix(key, progressKey) {
		return nil
	}
	return b.Backend.Update(key, change)
}

var _ sharedLeases = (*cluster.Backend)(nil)

func (b rigBackend) Holds(string) bool { return !b.rig.deposed.Load() }

func (b rigBackend) Spaces() []queue.Space { return []queue.Space{{Total: b.rig.storage.Load()}} }

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, dir: t.TempDir(), sink: testkit.NewSink(t)}
	r.openDisk()
	t.Cleanup(func() {
		r.must(r.feature.Close())
		r.must(r.disk.Close())
	})
	r.restart()
	return r
}

func (r *rig) openDisk() {
	var err error
	r.disk, err = disk.Open(disk.Options{Dir: r.dir, NoSync: true, Logger: silent})
	r.must(err)
	r.feature = New(&feature.Daemon{Backend: rigBackend{r.disk, r}, Metrics: prometheus.NewRegistry(), Logger: silent})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) restart() {
	r.must(r.feature.Close())
	r.must(r.feature.start(schema.WebSub{
		URL: "https://hub.example.org/", Topics: []string{"*"}, MaxSubscriptions: 100,
		AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
	}))
	r.holder = r.feature.running.Load().holder.Load()
}

func (r *rig) subscribe(topic, path string) string {
	asked := terms{Topic: topic, Callback: r.sink.URL + path}
	added, err := r.add(&subscription{terms: asked, Expires: time.Now().Add(time.Hour)})
	r.must(err)
	return added.ID
}

// store appends an update of some age, and waits until the holder knows it. It writes disk format 1.
func (r *rig) store(topic, method, body string, age time.Duration) {
	meta := &queue.Meta{Tags: []string{topic}, Method: method}
	item := queue.Item{Time: time.Now().Add(-age).UnixNano(), Meta: meta, Data: []byte(body)}
	_, err := r.log.Append(queue.Encode([]queue.Item{item})).Wait()
	r.must(err)
	testkit.Eventually(r.t, "the index", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.indexed == r.log.End()
	})
}

func (r *rig) taken(path string) (bodies []string) {
	for _, got := range r.sink.Requests() {
		if got.URL.Path == path && got.Status == http.StatusOK {
			bodies = append(bodies, got.Body)
		}
	}
	return bodies
}

func (r *rig) counted(outcome string) int {
	return int(testutil.ToFloat64(r.metrics.deliveries.WithLabelValues(outcome)))
}

func TestUpdatesExpireAfterADayAndTheSubscriberStays(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	r.sink.Script(testkit.Reply{Status: http.StatusBadRequest, Hold: release})
	r.subscribe("a", "/")
	r.store("a", http.MethodPost, "old", 26*time.Hour)
	r.store("a", http.MethodPost, "old too", 25*time.Hour)
	r.store("a", http.MethodPost, "new", 23*time.Hour)
	close(release)
	idle := ctl.WebSub{URL: "https://hub.example.org/", Topics: 1, Subscribers: 1}
	testkit.EventuallyEqual(t, "the hub", idle, r.summary)
	got := r.taken("/")
	if !slices.Equal(got, []string{"new"}) || r.counted("expired") != 2 || r.counted("delivered") != 1 {
		t.Errorf("took %q, with %d expired and %d delivered", got, r.counted("expired"), r.counted("delivered"))
	}
	if n, err := testutil.GatherAndCount(r.feature.daemon.Metrics, "bulkhub_websub_subscribers"); n != 1 || err != nil {
		t.Errorf("the metrics are not registered: %v", err)
	}
}

func TestCrowdingCostsOnlyTheHeaviestTopicItsOldFetches(t *testing.T) {
	r := newRig(t)
	r.sink.SetStatus(http.StatusServiceUnavailable)
	ids := map[string]string{}
	for topic, updates := range map[string]int{"light": 2, "heavy": 10, "pushed": 10} {
		ids[topic] = r.subscribe(topic, "/")
		for range updates {
			r.store(topic, map[bool]string{true: http.MethodPost, false: http.MethodGet}[topic == "pushed"], "", time.Hour)
		}
	}
	r.mu.Lock()
	r.expireEarly(6*updateWeight, time.Now())
	r.mu.Unlock()
	for topic, want := range map[string]int{"light": 2, "heavy": 4, "pushed": 10} {
		if _, _, got, _ := r.lookUp(ids[topic]); got.Waiting != want || r.counted("expired") != 6 {
			t.Errorf("%s has %d waiting, want %d; %d expired", topic, got.Waiting, want, r.counted("expired"))
		}
	}
}

func TestCrowdingNeverCostsATopicItsPresentContent(t *testing.T) {
	r := newRig(t)
	r.sink.SetStatus(http.StatusServiceUnavailable)
	r.subscribe("a", "/")
	r.store("a", http.MethodGet, "replaced", time.Hour)
	r.store("a", http.MethodGet, "present", time.Hour)
	r.mu.Lock()
	r.expireEarly(1, time.Now())
	r.mu.Unlock()
	r.sink.SetStatus(http.StatusOK)
	testkit.Eventually(t, "the present content", func() bool { return slices.Contains(r.taken("/"), "present") })
	if n := r.counted("expired"); n != 1 {
		t.Errorf("%d expired", n)
	}
}

func TestAnUpdateThatWaitsKeepsLittleElseOnDisk(t *testing.T) {
	r := newRig(t)
	r.sink.Respond(func(got testkit.Request) testkit.Reply {
		if got.URL.Path == "/dead" {
			return testkit.Reply{Status: http.StatusServiceUnavailable}
		}
		return testkit.Reply{}
	})
	r.subscribe("small", "/dead")
	r.must(r.appendUpdate("small", nil, []byte("waits"), false))
	body := make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	for range 16 {
		r.must(r.appendUpdate("busy", nil, body, false))
	}
	testkit.Eventually(t, "the busy topic's storage to be given back", func() bool { return r.log.Size() < 2<<20 })
}

// Only a new push replaces a topic's latest, so storage that they had filled would stay full.
func TestLatestPushesLeaveSmallStorageToNewOnes(t *testing.T) {
	r := newRig(t)
	const storage = 1 << 20
	r.storage.Store(storage)
	for i := range 8 {
		topic := fmt.Sprint(i)
		r.subscribe(topic, "/")
		r.store(topic, http.MethodPost, queuetest.Noise(i, 50<<10), 0)
	}
	testkit.EventuallyEqual(t, "the stored bytes", 0, r.log.Size)
	if kept := r.latestLog.End().Bytes; kept == 0 || kept > storage/8 {
		t.Errorf("the latest pushes take %d bytes", kept)
	}
}

func TestAFullHubRefusesUpdates(t *testing.T) {
	r := newRig(t)
	r.measureWeight.Interval = time.Hour
	r.must(r.appendUpdate("a", nil, nil, false))
	r.weight.Store(maxFetched)
	if err := r.appendUpdate("a", nil, nil, true); !fault.Is(err, fault.QueueFull) {
		t.Errorf("a fetch took the room of pushes: %v", err)
	}
	r.must(r.appendUpdate("a", nil, nil, false))
	r.weight.Store(maxStored)
	if err := r.appendUpdate("a", nil, nil, false); !fault.Is(err, fault.QueueFull) {
		t.Errorf("got %v", err)
	}
}

func TestALostLogCostsNoLaterUpdate(t *testing.T) {
	r := newRig(t)
	r.subscribe("a", "/early")
	for range 3 {
		r.store("a", http.MethodPost, "before", 0)
	}
	r.subscribe("a", "/late")
	r.sink.WaitRequests(3)
	r.must(r.feature.Close())
	r.must(r.disk.Close())
	logs, _ := filepath.Glob(filepath.Join(r.dir, "*", "websub"))
	for _, dir := range append(logs, filepath.Join(r.dir, "journal")) {
		r.must(os.RemoveAll(dir))
	}
	r.openDisk()
	r.restart()
	if r.log.End().Items != 0 {
		t.Fatal("the log was not lost")
	}
	r.forgetful.Store(true)
	r.sink.SetStatus(http.StatusServiceUnavailable)
	r.store("a", http.MethodPost, "after", 0)
	r.must(r.feature.Close())
	r.sink.SetStatus(http.StatusOK)
	r.restart()
	testkit.Eventually(t, "both to get it", func() bool {
		return slices.Contains(r.taken("/early"), "after") && len(r.taken("/late")) == 1
	})
}

// A node that wakes from a freeze takes a subscription for lapsed that was renewed on another node.
func TestAHolderThatLostItsLeaseEndsNoSubscription(t *testing.T) {
	r := newRig(t)
	id := r.subscribe("a", "/")
	r.deposed.Store(true)
	s := r.planSweep(time.Now().Add(2 * time.Hour))
	if err := r.deleteUnwanted(t.Context(), s); !errors.Is(err, queue.ErrLeaseLost) {
		t.Errorf("the sweep gave %v", err)
	}
	r.deposed.Store(false)
	r.restart()
	_, _, _, err := r.lookUp(id)
	r.must(err)
}

// Through outages, restarts and lost progress, each subscriber gets just the
// updates of its topic from its own time, and their first arrivals are in order.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(testkit.Size(4, 100)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
			var down atomic.Uint32 // a bit for each of eight groups of subscribers
			r.sink.Respond(func(got testkit.Request) testkit.Reply {
				if down.Load()>>(got.URL.Path[len(got.URL.Path)-1]%8)&1 == 1 {
					return testkit.Reply{Status: http.StatusServiceUnavailable}
				}
				return testkit.Reply{}
			})
			topics, want := map[string]string{}, map[string][]string{}
			for step := range 150 {
				topic := fmt.Sprint("t", random.IntN(3))
				switch n := random.IntN(20); {
				case n < 3:
					path := fmt.Sprint("/", topic, "/", random.IntN(10))
					topics[path] = topic
					r.subscribe(topic, path)
				case n < 5:
					down.Store(random.Uint32())
				case n < 7:
					r.forgetful.Store(random.IntN(2) == 0)
					r.restart()
				default:
					r.must(r.appendUpdate(topic, nil, fmt.Append(nil, step), false))
					for path, its := range topics {
						if its == topic {
							want[path] = append(want[path], fmt.Sprint(step))
						}
					}
				}
			}
			down.Store(0)
			r.restart()
			testkit.EventuallyEqual(t, "the stored bytes", 0, r.log.Size)
			for path := range topics {
				var first []string
				for _, body := range r.taken(path) {
					if !slices.Contains(first, body) {
						first = append(first, body)
					}
				}
				if !slices.Equal(first, want[path]) {
					t.Errorf("%s got %v, want %v", path, first, want[path])
				}
			}
		})
	}
}

func TestACleanStopLetsADeliveryFinishAndSavesIt(t *testing.T) {
	r := newRig(t)
	stopping, release := r.holder, make(chan struct{})
	r.sink.Script(testkit.Reply{Hold: release})
	r.subscribe("a", "/")
	r.store("a", http.MethodPost, "once", 0)
	r.sink.WaitRequests(1)
	go func() {
		defer close(release)
		proc.Poll(proc.Patience, func() bool {
			stopping.runner.mu.Lock()
			defer stopping.runner.mu.Unlock()
			return stopping.runner.closed
		})
	}()
	r.restart()
	r.store("a", http.MethodPost, "end", 0)
	r.sink.WaitLines(2)
	if got := r.sink.Requests(); got[1].Body != "end" {
		t.Errorf("the second request was %q", got[1].Body)
	}
}

// More fail at once than the retries have slots for.
func TestEveryRetryGetsItsTurn(t *testing.T) {
	r := newRig(t)
	const subscribers = 20
	r.redeliveries.slots = slots{host: 1, all: 1}
	r.sink.Script(slices.Repeat([]testkit.Reply{{Status: http.StatusBadGateway}}, subscribers+1)...)
	for i := range subscribers {
		r.subscribe("a", fmt.Sprint("/", i))
	}
	r.store("a", http.MethodPost, "x", 0)
	testkit.EventuallyEqual(t, "the deliveries", subscribers, func() int { return r.counted("delivered") })
	if got := len(r.sink.Requests()); got != 2*subscribers+1 {
		t.Errorf("there were %d requests", got)
	}
}
