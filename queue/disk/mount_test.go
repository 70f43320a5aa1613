package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestAPathThatIsNotMountedAfterACrashIsRefused(t *testing.T) {
	t.Parallel()
	far := queue.LogOptions{Name: "far", Path: t.TempDir()}
	r := newRig(t, Options{})
	log := r.openLog(far)
	queuetest.Append(t, log, "copied")
	r.backend.journal.sweep(sweeping)
	queuetest.Append(t, log, "in the journal")
	mounted := readFiles(t, far.Path)
	left := r.kill()
	want := func(events ...string) {
		t.Helper()
		if got := queuetest.Waiting(t, r.openLog(far)); !slices.Equal(got, events) {
			t.Fatalf("the log has %q, want %q", got, events)
		}
		r.close()
	}

	r.replace(far.Path)
	r.replace(r.opts.Dir, left)
	if _, err := Open(r.opts); err == nil || !strings.Contains(err.Error(), "mount its disk") {
		t.Fatalf("without the folder, the start gave %v", err)
	}
	r.replace(far.Path, mounted)
	r.open()
	want("copied", "in the journal")

	r.replace(far.Path)
	check(t, os.MkdirAll(filepath.Join(far.Path, far.Name), 0o700)) // An empty folder gives the items up.
	r.restart(left)
	want("in the journal")
}
