package hub_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/internal/base/gather"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/schema"
)

// embedded is a Hub whose queues send nothing.
type embedded struct {
	*hub.Hub
	t  *testing.T
	at hub.Addresses
}

func openEmbedded(t *testing.T) embedded {
	t.Helper()
	yaml := fmt.Appendf(nil, `listen: 127.0.0.1:0
max_request_size: 128KiB
auth: {publish_token: a-token-of-some-length}
queues:
  - {id: json, %[1]s/}
  - {id: raw, format: custom, %[1]s/}
  - {id: documents, format: elasticsearch, %[1]s/index}
  - {id: no-index, format: elasticsearch, %[1]s/}
  - {id: limited, format: elasticsearch, index: "logs-{{team}}", indices: [logs-a], %[1]s/}
  - {id: actions, %[1]s/_bulk}
  - {id: small, max_size: 4KiB, %[1]s/}`,
		"min_items: 1000000, max_items: 1000000, max_bytes: 1GiB, url: "+testkit.NewSink(t).URL)
	config, err := schema.Parse(yaml, filepath.Join(testkit.TempDir(t), "hub.yaml"), schema.Options{})
	if err != nil {
		t.Fatal(err)
	}
	e := embedded{t: t}
	if e.Hub, err = hub.Open(t.Context(), config, hub.Options{Logger: slog.New(slog.DiscardHandler)}); err == nil {
		t.Cleanup(func() { _ = e.Close() })
		e.at, err = e.Listen()
	}
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func (e embedded) client(opts client.Options) *client.Client {
	c, err := client.New(opts)
	if err != nil {
		e.t.Fatal(err)
	}
	e.t.Cleanup(c.Close)
	return c
}

// items returns what waits in a queue.
func (e embedded) items(queue string) (items []ctl.Item) {
	c, _ := ctl.New(ctl.Target{Socket: e.at.Socket})
	defer c.Close()
	for it, err := range ctl.Decode[ctl.Item](c.Export(e.t.Context(), queue)) {
		if err != nil {
			e.t.Fatal(err)
		}
		items = append(items, it)
	}
	return items
}

// held counts a queue's items by their bytes.
func (e embedded) held(queue string) map[string]int {
	counts := map[string]int{}
	for _, it := range e.items(queue) {
		counts[it.Body()]++
	}
	return counts
}

func TestHubAndClientKeepConcurrentCallsApart(t *testing.T) {
	long := strings.Repeat("1\n", 9000) // more items than are checked at a time
	calls := []struct {
		queue, data string
		stored      map[string]int
		err         error
	}{
		{"json", `{"a":`, nil, hub.ErrInvalid},
		{"json", `1}`, nil, hub.ErrInvalid},
		{"json", "\uFEFF{\r\n \"a\": 1.0\r\n}\r\n[]", map[string]int{`{"a":1.0}`: 1, "[]": 1}, nil},
		{"json", "{\"half\":1}\nx", nil, hub.ErrInvalid},
		{"json", "", nil, nil},
		{"json", long + "2", map[string]int{"1": 9000, "2": 1}, nil},
		{"json", long + "x", nil, hub.ErrInvalid},
		{"json", strings.Repeat("3\n", 100_000), nil, hub.ErrInvalid},
		{"raw", "2\n\xff\x00", map[string]int{"2\n\xff\x00": 1}, nil},
		{"raw", " two\r\nlines ", map[string]int{" two\r\nlines ": 1}, nil},
		{"documents", "{}", map[string]int{"{}": 1}, nil},
		{"documents", "[]", nil, hub.ErrInvalid},
		{"documents", "{\"index\":{}}\n{}", nil, hub.ErrInvalid},
		{"json", `{"resourceLogs":[]}`, nil, hub.ErrInvalid},
		{"raw", `{"resourceLogs":[]}`, map[string]int{`{"resourceLogs":[]}`: 1}, nil},
		{"limited", `{"team":"a"}`, map[string]int{`{"team":"a"}`: 1}, nil},
		{"limited", `{"team":"a","half":1} {"team":"b"}`, nil, hub.ErrDenied},
		{"no-index", "{}", nil, hub.ErrInvalid},
		{"actions", "{\"index\":{}}\n", nil, hub.ErrInvalid},
		{"actions", "{\"index\":{}}\n{}", map[string]int{"{\"index\":{}}\n{}": 1}, nil},
		{"missing", "{}", nil, hub.ErrNoQueue},
	}
	e, want := openEmbedded(t), map[string]map[string]int{}
	var wg sync.WaitGroup
	for name, publish := range map[string]func(context.Context, string, []byte) error{
		"hub":    e.Publish,
		"url":    e.client(client.Options{URL: e.at.URL, Token: "a-token-of-some-length"}).Publish,
		"socket": e.client(client.Options{Socket: e.at.Socket}).Publish,
	} {
		for _, c := range calls {
			times := 20
			if len(c.data) > 1000 {
				times = 1
			}
			if want[c.queue] == nil && c.stored != nil {
				want[c.queue] = map[string]int{}
			}
			for item, n := range c.stored {
				want[c.queue][item] += n * times
			}
			for range times {
				wg.Go(func() {
					data := []byte(c.data)
					if err := publish(t.Context(), c.queue, data); !errors.Is(err, c.err) || string(data) != c.data {
						t.Errorf("%s, %s, %.30q: got %v, want %v; the data is now %.30q", name, c.queue, c.data, err, c.err, data)
					}
					clear(data)
				})
			}
		}
	}
	wg.Wait()
	for queue, items := range want {
		if got := e.held(queue); !maps.Equal(got, items) {
			t.Errorf("%s holds %v, want %v", queue, got, items)
		}
	}
}

func TestAForbiddenIndexRefusesOnlyItsOwnPartOfABatch(t *testing.T) {
	e := openEmbedded(t)
	var batch []byte
	for _, part := range []string{"{\n\"team\": \"a\"\n}", `{"team":"a","half":1} {"team":"b"}`, "{", `{"team":"a"}`} {
		batch = gather.Append(batch, []byte(part))
	}
	for range 2 {
		testkit.Do(t, "POST", e.at.URL+"/queues/limited/_batch", string(batch),
			"Authorization: Bearer a-token-of-some-length", "Idempotency-Key: k").
			Want(202, `{"accepted":2,"refused":[{"part":1,"code":"forbidden"`, `{"part":2,"code":"invalid"`)
	}
	var ids, bodies []string
	for _, it := range e.items("limited") {
		ids = append(ids, it.ID)
		bodies = append(bodies, it.Body())
	}
	if want := slices.Repeat([]string{`{"team":"a"}`}, 4); !slices.Equal(bodies, want) {
		t.Fatalf("the queue holds %q, want %q", bodies, want)
	}
	if ids[0] == ids[1] || !slices.Equal(ids[:2], ids[2:]) {
		t.Errorf("a batch of two events and its retry got the ids %q", ids)
	}
}

func TestPublishErrorsHaveAClass(t *testing.T) {
	e := openEmbedded(t)
	var err error
	for err == nil {
		err = e.Publish(t.Context(), "small", []byte("{}"))
	}
	if !errors.Is(err, hub.ErrFull) || errors.Is(err, hub.ErrInvalid) {
		t.Errorf("a full queue gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	impatient := e.client(client.Options{Socket: e.at.Socket, OnRetry: func(error, time.Duration) { cancel() }})
	if err := impatient.Publish(ctx, "small", []byte("{}")); !errors.Is(err, hub.ErrFull) {
		t.Errorf("a full queue gave a client %v", err)
	}
	if err := e.client(client.Options{URL: e.at.URL}).
		Publish(t.Context(), "json", []byte("{}")); !errors.Is(
		err,
		client.ErrDenied,
	) {
		t.Errorf("no token gave %v", err)
	}
	for _, batch := range []string{"{}", "2\n{}3\n{}"} {
		testkit.Do(t, "POST", e.at.URL+"/queues/json/_batch", batch, "Authorization: Bearer a-token-of-some-length").
			Want(400, "length")
	}
	if held := e.held("json"); len(held) > 0 {
		t.Errorf("refused requests left %v", held)
	}
	_ = e.Close()
	if err := e.Publish(t.Context(), "json", []byte("{}")); !errors.Is(err, hub.ErrUnavailable) {
		t.Errorf("a closed hub gave %v", err)
	}
}
