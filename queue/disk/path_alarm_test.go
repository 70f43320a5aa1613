package disk

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestALogThatWasBeingRemovedIsNotMissingAfterAPowerCut(t *testing.T) {
	t.Parallel()
	t.Run("while the journal is full", func(t *testing.T) {
		removeAndCutPower(t, func(w *workload) {
			w.fs.fail = func(_ int, op, path string) error {
				if strings.HasSuffix(path, journalSuffix) && op != "sync" {
					return syscall.ENOSPC
				}
				return nil
			}
		})
	})
	t.Run("when appends are not synced", func(t *testing.T) {
		removeAndCutPower(t, func(w *workload) { w.noSync = true })
	})
}

// removeAndCutPower stores events on a path, calls change, and then empties and removes a log there.
func removeAndCutPower(t *testing.T, change func(*workload)) {
	w := newWorkload(t, 0)
	defer w.fs.close()
	w.open()
	for _, name := range []string{"far", "gone"} {
		queuetest.Append(t, w.logs[name], "event")
		w.fates[placed{name, "event"}] = mustWait
	}
	w.close(true)
	change(w)
	w.open()
	w.remove("gone")
	w.fates[placed{"gone", "event"}] = mayWait
	w.fs.mu.Lock()
	left := w.fs.image(powerCut, nil)
	w.fs.mu.Unlock()
	w.close(false)
	verify(t, w.fs.root, "a power cut", left, w.promises)
}

// Such a crash may lose events, but it must not hold up the queue.
func TestACrashWithoutSyncsDoesNotMakeAPathMissing(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 1)
	defer w.fs.close()
	w.noSync = true
	w.open()
	queuetest.Append(t, w.logs["far"], "event")
	w.fates[placed{"far", "event"}] = mustWait
	w.close(true) // The path now holds a log. One that holds none cannot be told from a disk that is not mounted.
	step := testkit.Size(24, 1)
	all := w.crashAfter(func(n int) bool { return n%step == 0 })
	w.run(48)
	for _, a := range *all {
		check(t, os.RemoveAll(w.fs.root))
		writeFiles(t, w.fs.root, a.left)
		opts := crashOptions(w.fs.root, new(transcript))
		opts.FS = hookedFS{}
		b, err := Open(opts)
		check(t, err)
		for _, name := range []string{"far", "gone"} {
			log, err := b.OpenLog(crashLog(w.fs.root, name))
			if err != nil || log.(*handle).isMissing() {
				t.Errorf("%s: %s is missing, or gave %v", a.what, name, err)
			}
		}
		check(t, b.Close())
	}
}

func TestRetainedItemsThatAreMissingRefuseNoPublisher(t *testing.T) {
	t.Parallel()
	for when, restart := range map[string]bool{"at a start": true, "while hubd runs": false} {
		withMount(t, when, func(r *mountRig) {
			place := queue.LogOptions{Name: "far/retained", Path: r.far.Path}
			log, retained := r.openLog(r.far), r.openLog(place)
			r.store(retained, "kept")
			if restart {
				r.close()
			}
			r.unmount(nil)
			if restart {
				r.open()
				log, retained = r.openLog(r.far), r.openLog(place)
			}
			r.backend.Spaces()
			r.wait()
			r.store(log, "one")
			r.wantEvents(log, "one")
			cursor := new(queue.Cursor)
			cursor.Settle(queue.Span{To: log.End()})
			check(r, log.SaveCursor(cursor, true))

			r.mount()
			r.backend.Spaces()
			r.wait()
			r.store(log, "two")
			r.wantEvents(log, "two")
			r.wantEvents(retained, "kept")
		})
	}
}

func TestDamageInTheJournalDoesNotMakeAPathMissing(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]int{"far": 3, "without-a-folder": 2} {
		withMount(t, name, func(r *mountRig) {
			r.store(r.openLog(r.far), "copied")
			place := queue.LogOptions{Name: name, Path: r.far.Path}
			log := r.openLog(place)
			queuetest.Append(r, log, "damaged")
			queuetest.Append(r, log, "sound")
			mounted := readFiles(r, r.far.Path)
			left := r.kill()
			for file, data := range left {
				if at := strings.Index(data, "damaged"); at >= 0 && filepath.Ext(file) == journalSuffix {
					left[file] = flip(data, strings.LastIndex(data[:at], name), 1) // It is in the frame's table.
				}
			}
			r.replace(r.far.Path, mounted)
			r.restart(left)
			r.store(r.openLog(place), "new")
			r.reopen()
			backlog, err := queue.OpenBacklog(r.openLog(place), queue.BacklogEvents{
				Damaged: func(lost queue.Mark) { r.lost += lost.Items },
			})
			check(r, err)
			defer backlog.Close()
			items, err := backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: 10, Bytes: 1 << 20})
			check(r, err)
			if len(items) != want || r.lost != 1 {
				r.Fatalf("%d items were read and %d lost, want %d and 1", len(items), r.lost, want)
			}
		})
	}
}
