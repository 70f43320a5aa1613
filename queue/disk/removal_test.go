package disk

import (
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// remake empties and removes the rig's log, calls between, and opens the log again.
func (r *rig) remake(between func()) {
	r.Helper()
	r.settle(r.peek(1<<30), false)
	r.backlog.Close()
	check(r, r.log.Remove())
	between()
	r.openQueue()
}

// readHookFS calls a function, once, before the next read of a file.
type readHookFS struct {
	hookedFS
	next *atomic.Pointer[func()]
}

func (h readHookFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := h.hookedFS.OpenFile(path, flag)
	return readHookFile{f, h.next}, err
}

type readHookFile struct {
	vfs.File
	next *atomic.Pointer[func()]
}

func (f readHookFile) ReadAt(p []byte, offset int64) (int, error) {
	if hook := f.next.Swap(nil); hook != nil {
		(*hook)()
	}
	return f.File.ReadAt(p, offset)
}

func TestALogThatIsRemovedDuringACheckpointStaysRemoved(t *testing.T) {
	t.Parallel()
	var beforeRead atomic.Pointer[func()]
	r := newRig(t, Options{FS: readHookFS{next: &beforeRead}})
	j := r.backend.journal
	r.stopCheckpointer()

	r.add("delivered")
	var waiting []string
	beforeRead.Store(new(func() { // The checkpoint has seen the log, and has yet to write it at the head.
		r.remake(func() {})
		check(t, j.await(&request{class: checkpointing, newFile: true}))
		waiting = r.add("for the new log")
	}))
	j.sweep(sweeping)
	j.checkpoint(routine)
	r.restart(r.kill())
	r.wantWorking(waiting, 0)
}

func TestAFolderThatIsPutBackAfterItsRemovalKeepsNewEvents(t *testing.T) {
	t.Parallel()
	for _, format := range []int{1, 2} {
		for _, restart := range []bool{false, true} {
			r := newRig(t, Options{})
			backup := r.smallLogInFormat1()
			if format == 2 {
				backup = r.smallLog()
			}
			r.restore(backup.stopped)
			r.open()
			r.remake(func() {
				if restart {
					r.openQueue()
					r.restart(r.kill())
					check(t, r.log.Close())
				}
				writeFiles(t, r.dir, backup.stopped)
			})
			events := slices.Concat(backup.events, r.add("new"))
			r.restart(r.kill())
			r.wantWorking(events, 0)
		}
	}
}

// A checkpoint that cannot write at the journal's head turns to copies, even for a log that an earlier run removed.
func TestARemovedLogDoesNotTakeItsSuccessorWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.add("delivered")
	r.remake(func() {})
	waiting := r.add("for the new log")
	r.copyOut()
	r.restart(r.kill())
	j, tried := r.backend.journal, 0
	for _, removed := range r.backend.removed.Range {
		l := removed.(*log)
		_, _ = l.copyOut(nil) // It has nothing to copy.
		check(t, j.note(l.snapshot(), true))
		tried++
	}
	if tried == 0 {
		t.Fatal("the journal did not recall the removed log")
	}
	waiting = slices.Concat(waiting, r.add("after the copy"))
	r.restart(r.kill())
	r.wantWorking(waiting, 0)
}

func TestRemovedLogsAreForgottenWithTheirJournalFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.stopCheckpointer()
	for range 10 {
		r.add("delivered")
		r.copyOut()
		r.remake(func() {})
	}
	r.restart(r.kill()) // A start recalls them from the journal.
	r.stopCheckpointer()
	r.add("delivered")
	r.copyOut()
	r.remake(func() {})
	for range 2 {
		r.backend.journal.sweep(sweeping)
	}
	for identity := range r.backend.removed.Range {
		t.Errorf("%v is still remembered", identity)
	}
}

// journalFailing is a file system on which the journal's syncs fail while broken is set.
func journalFailing(broken *atomic.Bool) hookedFS {
	return hookedFS{before: func(op, path string) error {
		if broken.Load() && op == "sync" && strings.HasSuffix(path, journalSuffix) {
			return syscall.EIO
		}
		return nil
	}}
}

func TestARemovalThatTheJournalFailedToRecordCostsTheNextLogNothing(t *testing.T) {
	t.Parallel()
	var beforeRead atomic.Pointer[func()]
	var broken atomic.Bool
	r := newRig(t, Options{FS: readHookFS{journalFailing(&broken), &beforeRead}})
	r.stopCheckpointer()

	r.add("delivered")
	var waiting []string
	beforeRead.Store(new(func() { // The checkpoint has seen the log, and has yet to write it at the head.
		broken.Store(true)
		r.remake(func() { broken.Store(false) })
		waiting = r.add("for the new log")
	}))
	r.backend.journal.sweep(sweeping)
	r.restart(r.kill())
	r.wantWorking(waiting, 0)
}

func TestALogWhoseOnlyAppendFailedCostsTheNextLogNothing(t *testing.T) {
	t.Parallel()
	for _, end := range []func(queue.Log) error{queue.Log.Remove, queue.Log.Close} {
		var broken atomic.Bool
		r := newRig(t, Options{FS: journalFailing(&broken)})
		r.stopCheckpointer()
		queuetest.Append(t, r.openLog(queue.LogOptions{Name: "other"}), "starts a file")
		broken.Store(true)
		if _, err := r.log.Append(blocksOf("refused")).Wait(); err == nil {
			t.Fatal("the append did not fail")
		}
		broken.Store(false)
		r.backlog.Close()
		check(t, end(r.log))
		r.openQueue()
		waiting := r.add("for the new log")
		r.backend.journal.checkpoint(routine)
		r.restart(r.kill())
		r.wantWorking(waiting, 0)
	}
}
