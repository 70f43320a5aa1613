package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func operateOnASmallDisk(t *testing.T, keys string) operated {
	t.Parallel()
	disk := newTmpfs(t, "16m")
	o := operated{t: t, sink: testkit.NewSink(t)}
	o.Daemon = testkit.Start(t, o.config(keys), disk.dataDir())
	return o
}

func TestDeadLettersThatFillTheDiskAreAllReplayed(t *testing.T) {
	o := operateOnASmallDisk(t, "id: q, max_items: 1000, retry: {min: 1ms, max: 1ms, max_age: 1ms}")
	o.sink.SetStatus(503)
	events := 0
	for o.Post("/queues/q", strings.Join(noisyEvents(events, 1000), "\n")).Status == 202 {
		events += 1000
		o.WaitCount("q", 0)
	}
	o.prints("status", `(?s).*\ndisk: .* free of 16 MiB; publishers are refused: .*q: it takes up .*`)

	o.MustCtl("stop", "q")
	o.prints("dead replay q --all", fmt.Sprintf("Replayed %d dead letters", events))
	o.Reload(o.config("id: q, max_items: 1000"))
	o.sink.SetStatus(200)
	o.MustCtl("start", "q")
	o.sink.WaitLines(events)
}

func TestRetainedItemsNeverFillTheDisk(t *testing.T) {
	o := operateOnASmallDisk(t, "id: q, max_items: 5000, retain: 1h")
	const batches, each = 20, 5000
	for i := range batches {
		o.Publish("q", noisyEvents(i*each, each)...)
		o.MustCtl("drain", "q")
	}
	o.prints("count q --delivered --where n==0", "0")
	if kept := o.MustCtl("count", "q", "--delivered"); kept == "0" {
		t.Fatal("nothing at all is retained")
	}
}
