package disk

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// mountRig has a log, "far", on a path whose disk comes and goes. It runs in simulated time.
type mountRig struct {
	*rig
	far   queue.LogOptions
	aside string // where the disk's files are while it is not mounted
}

func withMount(t *testing.T, name string, test func(*mountRig)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			parent := t.TempDir()
			test(&mountRig{
				rig:   newRig(t, Options{tick: time.Second}),
				far:   queue.LogOptions{Name: "far", Path: filepath.Join(parent, "mount")},
				aside: filepath.Join(parent, "disk"),
			})
		})
	})
}

// store appends events and copies them to the path.
func (r *mountRig) store(log queue.Log, events ...string) {
	r.Helper()
	queuetest.Append(r, log, events...)
	r.wait()
}

// wait lets the journal be swept, and whatever has failed be tried again.
func (r *mountRig) wait() {
	time.Sleep(10 * time.Second)
	synctest.Wait()
}

// unmount leaves a mount point that holds the files.
func (r *mountRig) unmount(left files) {
	r.Helper()
	check(r, errors.Join(os.Rename(r.far.Path, r.aside), os.Mkdir(r.far.Path, 0o700)))
	writeFiles(r, r.far.Path, left)
}

func (r *mountRig) mount() {
	r.Helper()
	check(r, errors.Join(os.RemoveAll(r.far.Path), os.Rename(r.aside, r.far.Path)))
	r.wait()
}

func (r *mountRig) wantEvents(log queue.Log, events ...string) {
	r.Helper()
	waiting, err := queue.Waiting(log)
	check(r, err)
	if got := queuetest.Waiting(r, log); !slices.Equal(got, events) || waiting.Items != uint64(len(events)) {
		r.Fatalf("the log counts %d events and has %q, want %q", waiting.Items, got, events)
	}
}

// wantMissing requires a log to count its items, to lose none of them, and to refuse publishers with some advice.
func (r *mountRig) wantMissing(log queue.Log, items uint64, advice string) {
	r.Helper()
	before := readFiles(r, r.far.Path)
	backlog, err := queue.OpenBacklog(log, queue.BacklogEvents{})
	check(r, err)
	defer backlog.Close()
	_, readErr := backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: 10, Bytes: 1 << 20})
	_, writeErr := log.Append(blocksOf("refused")).Wait()
	r.wait()
	errs := []error{writeErr, r.backend.Spaces()[1].Refusal}
	if items > 0 {
		errs = append(errs, readErr)
	}
	for i, err := range errs {
		if err == nil || !strings.Contains(err.Error(), advice) {
			r.Fatalf("error %d is %v", i, err)
		}
	}
	if got := backlog.Waiting().Items; got != items || !maps.Equal(readFiles(r, r.far.Path), before) {
		r.Fatalf("%d items wait, want %d; or else the mount point was written to", got, items)
	}
	check(r, r.backend.Ready())
	r.add(r.events(1)...) // Other queues work.
}

func TestAPathThatIsNotMountedAtAStartLosesNothing(t *testing.T) {
	t.Parallel()
	stops := map[string]func(*mountRig){
		"a stop": func(r *mountRig) { r.close() },
		"a kill": func(r *mountRig) { r.replace(r.opts.Dir, r.kill()) },
	}
	for how, stop := range stops {
		for _, left := range []string{"nothing", "an empty folder", "an older copy"} {
			withMount(t, how+" and "+left, func(r *mountRig) {
				log := r.openLog(r.far)
				r.store(log, "one")
				mountPoint := map[string]files{
					"an empty folder": {"far/.keep": ""}, "an older copy": readFiles(r, r.far.Path),
				}[left]
				r.store(log, "two")
				stop(r)
				r.unmount(mountPoint)
				for range 2 {
					r.reopen()
					log = r.openLog(r.far)
					r.wantMissing(log, 2, "mount its disk")
				}
				r.mount()
				r.store(log, "three")
				r.wantEvents(log, "one", "two", "three")
				r.reopen()
				r.wantEvents(r.openLog(r.far), "one", "two", "three")
			})
		}
	}
}

// A stop forgets a path that holds no log, and a bare mount point looks like one.
func TestAPathThatWasOnceFoundEmptyLosesNothing(t *testing.T) {
	t.Parallel()
	runUnmounted := func(r *mountRig, log queue.Log) {
		cursor := new(queue.Cursor)
		cursor.Settle(queue.Span{To: log.End()})
		check(r, log.SaveCursor(cursor, true))
		r.close()
		r.unmount(nil)
		r.open()
		r.openLog(r.far)
		r.close()
	}
	wantKeptWhileUnmounted := func(r *mountRig, event string) {
		r.replace(r.opts.Dir, r.kill())
		r.unmount(nil)
		r.open()
		log := r.openLog(r.far)
		r.wantMissing(log, 1, "mount its disk")
		r.mount()
		r.wantEvents(log, event)
	}
	withMount(t, "its disk is back at the next start", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "delivered")
		runUnmounted(r, log)
		r.mount()
		r.open()
		r.store(r.openLog(r.far), "waits")
		wantKeptWhileUnmounted(r, "waits")
	})
	withMount(t, "its disk comes back during the next run", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "delivered")
		runUnmounted(r, log)
		r.open()
		log = r.openLog(r.far)
		r.mount()
		r.backend.Spaces() // The first use of the path notices the change.
		r.wait()
		r.store(log, "waits")
		wantKeptWhileUnmounted(r, "waits")
	})
	withMount(t, "it gets a folder that holds items", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "delivered")
		runUnmounted(r, log)
		check(r, os.RemoveAll(r.aside))
		other := &mountRig{rig: newRig(r.T, Options{tick: time.Second}), far: r.far}
		other.store(other.openLog(r.far), "waits")
		other.close()
		r.open()
		r.wantEvents(r.openLog(r.far), "waits")
		wantKeptWhileUnmounted(r, "waits")
	})
}

func TestAPathThatIsMissingOrReplaced(t *testing.T) {
	t.Parallel()
	withMount(t, "items in the journal wait behind those that are missing", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "copied")
		queuetest.Append(r, log, "in the journal")
		mounted := readFiles(r, r.far.Path)
		r.replace(r.opts.Dir, r.kill())
		r.replace(r.far.Path, mounted)
		r.unmount(nil)
		for range 2 {
			r.reopen()
			log = r.openLog(r.far)
			r.wantMissing(log, 2, "mount its disk")
		}
		r.mount()
		r.wantEvents(log, "copied", "in the journal")
	})
	withMount(t, "an empty log is not written to the mount point either", func(r *mountRig) {
		r.store(r.openLog(r.far), "one")
		r.close()
		r.unmount(nil)
		r.open()
		other := r.openLog(queue.LogOptions{Name: "other", Path: r.far.Path})
		r.wantMissing(other, 0, "mount its disk")
		r.mount()
		r.store(other, "two")
		r.wantEvents(other, "two")
	})
	withMount(t, "a deleted folder does not stop the logs beside it", func(r *mountRig) {
		beside := queue.LogOptions{Name: "other", Path: r.far.Path}
		r.store(r.openLog(r.far), "one")
		r.store(r.openLog(beside), "two")
		r.close()
		check(r, os.RemoveAll(filepath.Join(r.far.Path, "far")))
		r.open()
		other := r.openLog(beside)
		r.store(other, "three")
		r.wantEvents(other, "two", "three")
		r.wantMissing(r.openLog(r.far), 1, "mount its disk")
	})
	withMount(t, "only what is missing is given up, and only once", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "one", "two")
		queuetest.Append(r, log, "in the journal")
		r.replace(r.opts.Dir, r.kill())
		r.unmount(files{".lost": ""})
		r.open()
		if !r.logs.has("items=2") {
			r.Fatalf("the loss was not logged:\n%s", r.logs.text.String())
		}
		r.restart(r.kill())
		log = r.openLog(r.far)
		r.store(log, "new")
		r.wantEvents(log, "in the journal", "new")
		r.close()
		check(r, os.RemoveAll(filepath.Join(r.far.Path, "far")))
		r.open()
		r.wantMissing(r.openLog(r.far), 2, "mount its disk")
	})
	withMount(t, "a folder that was moved is not missing", func(r *mountRig) {
		r.store(r.openLog(r.far), "one")
		r.close()
		r.unmount(nil)
		r.opts.Paths = []string{r.aside}
		r.open()
		moved := queue.LogOptions{Name: "far", Path: r.aside}
		r.wantEvents(r.openLog(moved), "one")
		if logs, err := r.backend.Logs(); err != nil || slices.Contains(logs, r.far) {
			r.Fatalf("the logs are %v, %v", logs, err)
		}
	})
	withMount(t, "a disk that goes while hubd runs loses nothing", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "one")
		r.unmount(nil)
		r.wantMissing(log, 1, "put it back")
		r.mount()
		r.store(log, "two")
		r.wantEvents(log, "one", "two")
	})
	withMount(t, "a disk that is mounted late is used if nothing waited", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "delivered")
		cursor := new(queue.Cursor)
		cursor.Settle(queue.Span{To: log.End()})
		check(r, log.SaveCursor(cursor, true))
		r.close()
		r.unmount(nil)
		r.open()
		log = r.openLog(r.far)
		r.mount()
		r.backend.Spaces()
		r.wait()
		r.store(log, "one")
		r.reopen()
		r.wantEvents(r.openLog(r.far), "one")
	})
}

func TestAFolderThatWasMovedIsComparedWithTheJournal(t *testing.T) {
	t.Parallel()
	withMount(t, "what was delivered before a kill stays delivered", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "delivered")
		cursor := new(queue.Cursor)
		cursor.Settle(queue.Span{To: log.End()})
		r.store(log, "waiting")
		check(r, log.SaveCursor(cursor, true))
		mounted := readFiles(r, r.far.Path)
		r.replace(r.opts.Dir, r.kill())
		r.replace(r.far.Path, mounted)
		r.unmount(nil)
		r.opts.Paths = []string{r.aside}
		for range 2 {
			r.reopen()
			r.wantEvents(r.openLog(queue.LogOptions{Name: "far", Path: r.aside}), "waiting")
		}
	})
	withMount(t, "it is listed in its new place even if no queue opens it", func(r *mountRig) {
		r.store(r.openLog(r.far), "one")
		r.close()
		r.unmount(nil)
		r.opts.Paths = []string{r.aside}
		r.open()
		logs, err := r.backend.Logs()
		if err != nil || !slices.Contains(logs, queue.LogOptions{Name: "far", Path: r.aside}) {
			r.Fatalf("the logs are %v, %v", logs, err)
		}
	})
	withMount(t, "an older copy does not stand in for it", func(r *mountRig) {
		log := r.openLog(r.far)
		r.store(log, "one")
		backup := r.TempDir()
		writeFiles(r, backup, readFiles(r, r.far.Path))
		r.store(log, "two")
		r.close()
		r.unmount(nil)
		r.opts.Paths = []string{backup}
		r.open()
		log = r.openLog(r.far)
		r.wantMissing(log, 2, "mount its disk")
		r.mount()
		r.wantEvents(log, "one", "two")
	})
}

// Format 1 appended to segments, and saved the log's end only with the cursor.
func TestAFolderOfFormat1IsNotTakenForAnOlderCopy(t *testing.T) {
	t.Parallel()
	for _, moved := range []bool{false, true} {
		withMount(t, fmt.Sprint("moved: ", moved), func(r *mountRig) {
			old := r.smallLogInFormat1()
			writeFiles(r, filepath.Join(r.far.Path, "far"), old.killed)
			_, err := r.backend.LogsUnder(r.far.Path)
			check(r, err)
			r.openLog(r.far)
			r.wait()
			mounted := readFiles(r, r.far.Path)
			r.replace(r.opts.Dir, r.kill())
			r.replace(r.far.Path, mounted)
			place := r.far
			if moved {
				r.unmount(nil)
				place.Path, r.opts.Paths = r.aside, []string{r.aside}
			}
			r.open()
			log := r.openLog(place)
			r.store(log, "new")
			r.wantEvents(log, append(old.events, "new")...)
			if logs, err := r.backend.Logs(); err != nil || slices.Contains(logs, r.far) == moved {
				r.Fatalf("the logs are %v, %v", logs, err)
			}
		})
	}
}

// beforeMkdir calls a function before each folder is made.
type beforeMkdir struct {
	hookedFS
	call func(path string)
}

func (b beforeMkdir) Mkdir(path string) error {
	b.call(path)
	return b.hookedFS.Mkdir(path)
}

func TestAPathThatIsUnmountedAsItsLogOpensLosesNothing(t *testing.T) {
	t.Parallel()
	withMount(t, "just before it is locked", func(r *mountRig) {
		r.store(r.openLog(r.far), "waits")
		r.close()
		unmountOnce := sync.OnceFunc(func() { r.unmount(nil) })
		r.opts.FS = beforeMkdir{call: func(path string) {
			if path == r.far.Path {
				unmountOnce()
			}
		}}
		r.open()
		r.wantMissing(r.openLog(r.far), 1, "mount its disk")
		r.mount()
		r.reopen()
		r.wantEvents(r.openLog(r.far), "waits")
	})
}
