package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestANewURLAndALowerConcurrencyStrandNothing(t *testing.T) {
	d, hanging := queueTo(t, "/", "concurrency: 3, max_items: 10")
	never := make(chan struct{})
	defer close(never)
	hanging.SetReply(testkit.Reply{Hold: never, Status: 500})
	d.Publish("q", testkit.Events(0, 32)...)
	hanging.WaitRequests(3)

	sink := testkit.NewSink(t)
	d.WriteConfig(queueConfig(sink.URL, "min_items: 11, max_items: 11"))
	d.Signal(syscall.SIGHUP)
	sink.WaitLines(32)
	testkit.Eventually(t, "the surplus subqueues to go", func() bool {
		_, err := os.Stat(filepath.Join(d.DataDir, "queues", "q.2"))
		return os.IsNotExist(err) && d.Ctl("status", "q.2").Code == 1
	})
}

func TestARefusedReloadKeepsTheOldSettings(t *testing.T) {
	d, sink := queueTo(t, "/", "min_items: 2, max_items: 2")
	d.Publish("q", "1")
	for config, cause := range map[string]string{
		queueConfig(sink.URL, "max_itmes: 1"):                    "max_items",
		queueConfig(sink.URL, "path: elsewhere"):                 "path cannot change",
		queueConfig(sink.URL, "tls_ca_file: absent.pem"):         "absent.pem",
		"fsync: false\n" + queueConfig(sink.URL, "max_items: 1"): "restart",
	} {
		d.WriteConfig(config)
		wantCtlFailure(t, d.Ctl("reload"), cause)
	}
	d.Publish("q", "2")
	wantSameLines(t, sink.WaitRequests(1)[0].Lines(), []string{"1", "2"})

	d.WaitCount("q", 0)
	d.Reload(queueConfig(sink.URL, "path: elsewhere"))
	d.MustCtl("stop", "q")
	d.Publish("q", "3")
	d.Stop()
	d.WriteConfig("queues: []\n")
	d.Start()
	if status := d.MustCtl(
		"status",
		"q",
	); !strings.Contains(status, "state: orphaned") ||
		d.MustCtl("export", "q") != "3" {
		t.Fatalf("the queue under its own path was not found again: %s", status)
	}
}

func TestReloadsPauseNoIntakeAndKeepEachKeyInOrder(t *testing.T) {
	d, sink := queueTo(t, "/", "key: k, max_items: 20")
	const publishers = 4
	var (
		sent [publishers]int
		wg   sync.WaitGroup
		done = make(chan struct{})
	)
	for k := range publishers {
		wg.Go(func() {
			for ; ; sent[k]++ {
				select {
				case <-done:
					return
				default:
				}
				if r, err := testkit.Try(
					t,
					"POST",
					d.URL+"/queues/q",
					fmt.Sprintf(`{"k":%d,"n":%d}`, k, sent[k]),
				); err != nil ||
					r.Status != 202 {
					t.Errorf("%v, %d %s", err, r.Status, r.Body)
					return
				}
			}
		})
	}
	for i, concurrency := range []int{4, 2, 5, 1, 3, 2} {
		sink.SetStatus([]int{200, 503}[i%2])
		d.Reload(queueConfig(sink.URL, fmt.Sprint("key: k, max_items: 20, concurrency: ", concurrency)))
		sink.WaitRequests(len(sink.Requests()) + 10)
	}
	close(done)
	wg.Wait()
	sink.SetStatus(200)
	d.MustCtl("drain")
	var next [publishers]int
	for _, line := range sink.Lines() {
		var e struct{ K, N int }
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.N != next[e.K] {
			t.Fatalf("%s came after %v", line, next)
		}
		next[e.K]++
	}
	if next != sent {
		t.Fatalf("received %v of %v", next, sent)
	}
}
