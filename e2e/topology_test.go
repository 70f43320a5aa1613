package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// publishUntil posts {"n":0}, {"n":1} and so on from several goroutines. stop
// ends them, and returns the events, each of which must have got the status.
func publishUntil(t *testing.T, url string, publishers, status int, headers ...string) (stop func() []string) {
	var (
		next    atomic.Int64
		stopped atomic.Bool
		wg      sync.WaitGroup
	)
	for range publishers {
		wg.Go(func() {
			for !stopped.Load() {
				r, err := testkit.Try(t, http.MethodPost, url, fmt.Sprintf(`{"n":%d}`, next.Add(1)-1), headers...)
				if err != nil || r.Status != status {
					t.Errorf("a publisher got %v, %d %s", err, r.Status, r.Body)
					return
				}
			}
		})
	}
	stop = func() []string {
		stopped.Store(true)
		wg.Wait()
		return testkit.Events(0, int(next.Load()))
	}
	t.Cleanup(func() { stop() })
	return stop
}

func TestAHandlerDoesNotRunBeforeItsSubscribersAreRouted(t *testing.T) {
	t.Parallel()
	down := testkit.NewSink(t)
	down.SetStatus(http.StatusServiceUnavailable)
	// The backlog is made under a queue that cannot deliver, and is the handler's from the next start.
	holding := fmt.Sprintf("queues: [{id: convert, url: %q}]", down.URL)
	const converting = "subscriptions: [{id: convert, type: zabbix, handler: {name: zabbix-to-hubot-say}}]"
	d := testkit.Start(t, holding)

	d.Token()
	var others errgroup.Group
	others.SetLimit(16)
	for i := range testkit.Size(200, 2000) {
		others.Go(func() error {
			subscribeCallback(d, fmt.Sprint("other", i), down.URL)
			return nil
		})
	}
	_ = others.Wait() // A failure has failed the test.
	say := subscribeCallback(d, "hubot-say", down.URL)
	d.MustCtl("stop", say)

	events := slices.Repeat([]string{`{"trigger":{"name":"Disk full"}}`}, testkit.Size(5000, 300_000))
	for round := 1; round <= testkit.Size(2, 4); round++ {
		d.Reload(holding)
		d.Publish("convert", events...)
		d.WriteConfig(converting)
		d.Crash()
		d.WaitCount("convert", 0)
		if got, want := d.MustCtl("count", say), fmt.Sprint(round*len(events)); got != want {
			t.Fatalf("after start %d the subscriber has %s events, want %s", round, got, want)
		}
	}
}

func TestNoEventFallsBetweenAQueueThatLeavesATypeAndOneThatTakesIt(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := func(subscriber int) string {
		text := "endpoints: [{id: e, type: x}]\nqueues:\n"
		for i := max(0, subscriber-1); i <= subscriber; i++ {
			eventType := map[bool]string{true: "x", false: "y"}[i == subscriber]
			text += fmt.Sprintf("  - {id: q%d, url: %q, max_items: 100, subscribe: {type: %s}}\n", i, sink.URL, eventType)
		}
		return text
	}
	d := testkit.Start(t, config(0))
	stop := publishUntil(t, d.URL+"/publish/e", 4, http.StatusNoContent)
	reloads := testkit.Size(25, 120)
	for i := 1; i <= reloads; i++ {
		d.Reload(config(i))
		d.MustCtl("drain", fmt.Sprint("q", i-1))
	}
	published := stop()
	d.MustCtl("drain", fmt.Sprint("q", reloads))

	stored := sink.Lines()
	for i := range reloads { // A write that outlasted two reloads has ended in an orphan.
		stored = append(stored, strings.Fields(d.Ctl("export", fmt.Sprint("q", i)).Stdout)...)
	}
	slices.Sort(published)
	slices.Sort(stored)
	if !slices.Equal(stored, published) {
		t.Fatalf("%d events were acknowledged, and %d stored", len(published), len(stored))
	}
}

func TestAReloadThatAFeatureRefusesChangesNothing(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := func(path string) string {
		return fmt.Sprintf("endpoints: [{id: %s, type: t}]\nqueues: [{id: q, url: %s/%[1]s, subscribe: {type: t}}]\n",
			path, sink.URL)
	}
	d := testkit.Start(t, config("old"))
	if err := os.WriteFile(filepath.Join(d.DataDir, "logs"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for i, feature := range []string{"websub: {url: 'http://127.0.0.1/hub', topics: [a]}", "inbox:"} {
		d.WriteConfig(config("new") + feature)
		wantCtlFailure(t, d.Ctl("reload"), "was not reloaded")
		d.Post("/publish/new", "{}").Want(http.StatusNotFound)
		d.Post("/publish/old", "{}").Want(http.StatusNoContent)
		if got := sink.WaitRequests(i + 1)[i].URL.Path; got != "/old" {
			t.Fatalf("after a refused %q the event went to %s", feature, got)
		}
	}
}
