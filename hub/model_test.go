package hub_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/handler"
	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/schema"
)

// modelEvent is the body of an event. Via lists the handlers that it has passed.
type modelEvent struct {
	N   int
	Via string
}

// The handler "relay" publishes each event again, with the type in its config.
func init() {
	handler.Register("relay", func(sub handler.Subscription) (handler.Handler, error) {
		var config struct{ To string }
		err := json.Unmarshal(sub.Config, &config)
		return handler.Func(func(_ context.Context, e handler.Event) ([]handler.Event, error) {
			var event modelEvent
			if err := json.Unmarshal(e.Data, &event); err != nil {
				return nil, err
			}
			event.Via += sub.ID
			data, err := json.Marshal(event)
			return []handler.Event{{Type: config.To, Data: data}}, err
		}), err
	})
}

// TestModel publishes while it reloads, registers and deletes, between restarts
// and outages. Each acknowledged event must reach exactly the subscribers of the
// topology before or after the change that it met, and a refused one nobody.
func TestModel(t *testing.T) {
	t.Parallel()
	nats := clustertest.Start(t)
	for seed := range uint64(testkit.Size(3, 40)) {
		for backend, settings := range map[string]string{
			"disk":    "fsync: false\n",
			"cluster": fmt.Sprintf("cluster: {nats: [%q], replicas: 1, name: seed%d}\n", nats.URL, seed),
		} {
			if backend == "cluster" && seed > 0 && !testkit.Long() {
				continue
			}
			t.Run(fmt.Sprint(backend, seed), func(t *testing.T) { newModelRun(t, seed, settings).run(40) })
		}
	}
}

// publication is one event, and the topologies that it may have been routed by.
type publication struct {
	endpoint string       // empty if it was published by type
	topic    schema.Topic // if so
	versions [2]int       // before and after the change that it met
	status   int
}

type modelRun struct {
	t        *testing.T
	rnd      *rand.Rand
	sink     *testkit.Sink
	file     string
	settings string

	hub *hub.Hub
	url string

	versions     []modelTopology
	publications []*publication // by the event's N
}

func newModelRun(t *testing.T, seed uint64, settings string) *modelRun {
	m := &modelRun{
		t: t, rnd: rand.New(rand.NewPCG(seed, 7)), sink: testkit.NewSink(t),
		file:     filepath.Join(testkit.TempDir(t), "hub.yaml"),
		settings: settings + "listen: 127.0.0.1:0\nauth: {admin_token: adm}\n",
	}
	m.versions = []modelTopology{modelTopology{subscribers: map[string]modelSubscriber{}}.withNewFile(m.rnd, 0)}
	m.open()
	t.Cleanup(func() { m.must(m.hub.Close()) })
	return m
}

func (m *modelRun) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *modelRun) current() modelTopology { return m.versions[len(m.versions)-1] }

func (m *modelRun) load() (*schema.Config, error) {
	return schema.Parse([]byte(m.settings+m.current().file(m.sink.URL)), m.file, schema.Options{})
}

func (m *modelRun) open() {
	config, err := m.load()
	m.must(err)
	m.hub, err = hub.Open(m.t.Context(), config, hub.Options{Logger: slog.New(slog.DiscardHandler), Load: m.load})
	m.must(err)
	at, err := m.hub.Listen()
	m.must(err)
	m.url = at.URL
}

func (m *modelRun) call(method, path, body string) testkit.Response {
	return testkit.Do(m.t, method, m.url+path, body, "Authorization: Bearer adm")
}

func (m *modelRun) run(steps int) {
	for range steps {
		switch m.rnd.IntN(8) {
		case 0:
			m.must(m.hub.Close())
			m.open()
		case 1:
			m.sink.SetStatus(pick(m.rnd, http.StatusOK, http.StatusServiceUnavailable))
		case 2, 3:
			m.whilePublishing(m.register)
		default:
			m.whilePublishing(func() { m.reload(m.current().withNewFile(m.rnd, len(m.versions))) })
		}
	}
	m.drainEverything()
	m.check()
}

func (m *modelRun) reload(next modelTopology) {
	m.versions = append(m.versions, next)
	m.must(m.hub.Reload())
}

func (m *modelRun) register() {
	id := pick(m.rnd, modelRegistered...)
	if _, exists := m.current().subscribers[id]; exists && m.rnd.IntN(2) == 0 {
		m.versions = append(m.versions, m.current().with(id, nil))
		m.call("DELETE", "/subscription/"+id, "").Want(http.StatusNoContent)
		return
	}
	m.put(id, randomFilter(m.rnd))
}

func (m *modelRun) put(id string, filter schema.Filter) {
	s := &modelSubscriber{filter: filter}
	m.versions = append(m.versions, m.current().with(id, s))
	m.call("PUT", "/subscription/"+id, s.registration(m.sink.URL+"/"+id)).Want(http.StatusOK)
}

// whilePublishing makes a change, which adds one version, while three publishers send events.
func (m *modelRun) whilePublishing(change func()) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for range 3 {
		first := len(m.publications)
		for range 6 {
			m.publications = append(m.publications, &publication{
				endpoint: pick(m.rnd, "", "e0", "e1"), topic: randomTopic(m.rnd),
				versions: [2]int{len(m.versions) - 1, len(m.versions)},
			})
		}
		own := m.publications[first:]
		wg.Go(func() {
			for i, p := range own {
				m.publish(first+i, p)
			}
		})
	}
	change()
}

func (m *modelRun) publish(n int, p *publication) {
	path := "/publish/" + p.endpoint
	if p.endpoint == "" {
		path = "/publish?type=" + p.topic.Type + "&tags=" + strings.Join(p.topic.Tags, ",")
	}
	r, err := testkit.Try(m.t, "POST", m.url+path, fmt.Sprintf(`{"N":%d}`, n), "Authorization: Bearer adm")
	p.status = r.Status
	if err != nil || r.Status != http.StatusNoContent && !strings.Contains(r.Body, "queue_full") {
		m.t.Errorf("event %d got %v, %d %s", n, err, r.Status, r.Body)
	}
}

// drainEverything brings every orphan back, and waits until nothing is left in any queue.
func (m *modelRun) drainEverything() {
	m.sink.SetStatus(http.StatusOK)
	nothing := schema.Filter{Types: []string{"nothing"}}
	last := m.current()
	for _, id := range modelQueues {
		last = last.with(id, &modelSubscriber{filter: schema.Filter{Types: []string{"out.*"}}})
	}
	last = last.with("h0", &modelSubscriber{filter: nothing, publishes: "middle.last"})
	last = last.with("h1", &modelSubscriber{filter: schema.Filter{Types: []string{"middle.last"}}, publishes: "out.last"})
	m.reload(last)
	for _, id := range modelRegistered {
		m.put(id, nothing)
	}
	for _, id := range slices.Concat(modelHandlers, modelQueues, modelRegistered) {
		m.call("POST", "/api/queues/"+id+"/drain", "").Want(http.StatusOK)
		var status ctl.Queue
		m.call("GET", "/api/queues/"+id, "").Want(http.StatusOK).JSON(&status)
		if status.Dead > 0 {
			m.t.Errorf("%s has %d dead letters", id, status.Dead)
		}
	}
}

// arrivals returns the subscribers that have delivered each event.
func (m *modelRun) arrivals() map[modelEvent][]string {
	arrived := map[modelEvent][]string{}
	for _, r := range m.sink.Requests() {
		for _, line := range r.Lines() {
			var event modelEvent
			m.must(json.Unmarshal([]byte(line), &event))
			if r.Status == http.StatusOK {
				arrived[event] = append(arrived[event], r.URL.Path[1:])
			}
		}
	}
	return arrived
}

func (m *modelRun) check() {
	arrived := m.arrivals()
	for n, p := range m.publications {
		event := modelEvent{N: n}
		routedBy := func(version int) bool {
			topic := p.topic
			if p.endpoint != "" {
				topic = m.versions[version].endpoints[p.endpoint]
			}
			return m.reached(arrived, event, topic, version)
		}
		switch {
		case p.status != http.StatusNoContent && arrived[event] != nil:
			m.t.Errorf("event %d was refused, yet reached %v", n, arrived[event])
		case p.status == http.StatusNoContent && !slices.ContainsFunc(p.versions[:], routedBy):
			m.t.Errorf("event %d (%+v) reached %v, which fits neither\n%v\nnor\n%v",
				n, *p, arrived[event], m.versions[p.versions[0]], m.versions[p.versions[1]])
		}
	}
}

// reached reports whether an event arrived as one version of the topology would have routed it.
func (m *modelRun) reached(arrived map[modelEvent][]string, event modelEvent, topic schema.Topic, version int) bool {
	subscribers := m.versions[version].subscribersOf(topic)
	for _, id := range subscribers {
		switch {
		case id[0] == 'h' && !m.relayed(arrived, event, id, version):
			return false
		case id[0] != 'h' && !slices.Contains(arrived[event], id) && id != droppingQueue:
			return false
		}
	}
	// A handler may run twice, under two versions, so only a publisher's event is held to an exact set.
	stranger := func(id string) bool { return !slices.Contains(subscribers, id) }
	return event.Via != "" || !slices.ContainsFunc(arrived[event], stranger)
}

// relayed reports whether a handler published an event again, under a version that has that handler.
func (m *modelRun) relayed(arrived map[modelEvent][]string, event modelEvent, id string, since int) bool {
	event.Via += id
	for version := since; version < len(m.versions); version++ {
		s, exists := m.versions[version].subscribers[id]
		if exists && m.reached(arrived, event, schema.Topic{Type: s.publishes}, version) {
			return true
		}
	}
	return false
}
