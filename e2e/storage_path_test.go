package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// withBacklogOnAPath returns a stopped daemon whose queue has a backlog and dead letters under a path.
func withBacklogOnAPath(t *testing.T) (d *testkit.Daemon, l *ledger, path string) {
	l = newLedger(t, 100, 50)
	d = testkit.Start(t, l.config("concurrency: 2, path: spool"))
	l.publish(d, 100).Want(http.StatusAccepted)
	d.MustCtl("drain", "q")
	l.down.Store(true)
	l.publish(d, 40).Want(http.StatusAccepted)
	d.Stop()
	return d, l, filepath.Join(d.Dir, "spool")
}

func TestAPathThatIsNotMountedHoldsUpOnlyItsQueue(t *testing.T) {
	t.Parallel()
	d, l, path := withBacklogOnAPath(t)
	storageOK(t, errors.Join(os.Rename(path, path+".disk"), os.Mkdir(path, 0o700)))
	sink := testkit.NewSink(t)
	d.WriteConfig(l.config("concurrency: 2, path: spool") + fmt.Sprintf("  - {id: other, url: %q}\n", sink.URL))
	l.down.Store(false)
	d.Start()

	l.publish(d, 1).Want(http.StatusServiceUnavailable, "mount its disk")
	d.WaitCount("q", 40)
	if status := d.Ctl("status").Stdout; !strings.Contains(status, "mount its disk") {
		t.Errorf("the status names no way out:\n%s", status)
	}
	d.Get("/readyz").Want(http.StatusOK)
	d.Publish("other", "{}")
	sink.WaitLines(1)

	storageOK(t, errors.Join(os.Remove(path), os.Rename(path+".disk", path))) // Nothing was written there.
	l.awaitIntake(d)
	l.wantExact(d)
}

func TestAQueueWhoseDiskIsLostCanStartAfresh(t *testing.T) {
	t.Parallel()
	d, l, path := withBacklogOnAPath(t)
	storageOK(t, os.RemoveAll(path))
	d.WriteConfig(l.config("path: new"))
	wantNoStart(t, d, "mount its disk", filepath.Join(path, ".lost"))

	storageOK(t, os.Mkdir(path, 0o700))
	d.WriteFile("spool/.lost", "")
	d.Start()
	l.publish(d, 5).Want(http.StatusAccepted)
	if status, waiting := storageStatus(t, d, "q"); waiting != 5 || status.Dead != 0 {
		t.Fatalf("%d items wait, with %d dead letters", waiting, status.Dead)
	}
	d.WaitLog("gave up the items")
}

func TestAQueueCanBeMovedFromOnePathToAnother(t *testing.T) {
	t.Parallel()
	d, l, path := withBacklogOnAPath(t)
	storageOK(t, os.Rename(path, filepath.Join(d.Dir, "larger")))
	d.WriteConfig(l.config("concurrency: 2, path: larger"))
	d.Start()
	d.Crash()
	l.publish(d, 5).Want(http.StatusAccepted)
	l.wantExact(d)
}

func TestWhatIsMissingFromAPathAndStopsNoPublisherIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	o := operated{t: t, sink: testkit.NewSink(t)}
	const keys = "id: q, path: spool, retain: 1h"
	o.Daemon = testkit.Start(t, o.config(keys, "id: old, path: spool"))
	o.MustCtl("stop", "old")
	o.Publish("old", "{}")
	o.Publish("q", "{}")
	o.MustCtl("drain", "q")
	o.WriteConfig(o.config(keys))
	for _, deleted := range []struct{ folder, log string }{{"spool/old", "old"}, {"spool", "q/retained"}} {
		o.Stop()
		storageOK(t, os.RemoveAll(filepath.Join(o.Dir, deleted.folder)))
		o.Start()
		o.Publish("q", "{}")
		o.MustCtl("drain", "q")
		status := o.Ctl("status").Stdout + o.Ctl("status", "q").Stdout
		if strings.Contains(status, "publishers are refused") || !strings.Contains(status, deleted.log+" are missing") {
			t.Errorf("without %s, the status is:\n%s", deleted.folder, status)
		}
		o.WriteFile("spool/.lost", "")
		o.Restart()
	}
}
