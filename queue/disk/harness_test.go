package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/queue"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// transcript is what was logged.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) has(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.text.String(), text)
}

// hookedFS is the real file system without its syncs, which tests of logic need not wait for.
// before, if set, sees each change first, and may fail it or hold it up.
type hookedFS struct {
	vfs.OS
	before func(op, path string) error
}

func (h hookedFS) do(op, path string, call func() error) error {
	if h.before != nil {
		if err := h.before(op, path); err != nil {
			return &fs.PathError{Op: op, Path: path, Err: err}
		}
	}
	return call()
}

func (h hookedFS) Rename(from, to string) error {
	return h.do("rename", to, func() error { return h.OS.Rename(from, to) })
}

func (h hookedFS) Remove(path string) error {
	return h.do("unlink", path, func() error { return h.OS.Remove(path) })
}

func (h hookedFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := h.OS.OpenFile(path, flag)
	return hookedFile{f, h, path}, err
}

type hookedFile struct {
	vfs.File
	fs   hookedFS
	path string
}

func (f hookedFile) Sync() error { return f.fs.do("sync", f.path, func() error { return nil }) }

// rig is a data folder with one log, "q", that is opened, damaged and opened again.
type rig struct {
	*testing.T
	opts    Options
	backend *Backend
	dir     string // the log's
	logs    transcript
	log     queue.Log
	backlog *queue.Backlog
	lost    uint64
	made    int // events so far
}

func newRig(t *testing.T, opts Options) *rig {
	r := &rig{T: t, opts: opts}
	r.opts.Dir, r.opts.Logger = t.TempDir(), slog.New(slog.NewTextHandler(&r.logs, nil))
	r.opts.FS = cmp.Or[vfs.FS](opts.FS, hookedFS{})
	r.opts.tick = cmp.Or(opts.tick, time.Hour)
	r.opts.fileSize = cmp.Or(opts.fileSize, 256<<10)
	r.dir = filepath.Join(QueueFolder(r.opts.Dir), "q")
	t.Cleanup(r.close)
	r.open()
	return r
}

func (r *rig) open() {
	r.Helper()
	var err error
	r.backend, err = Open(r.opts)
	check(r, err)
	r.openQueue()
}

func (r *rig) openQueue() {
	r.Helper()
	var err error
	r.log = r.openLog(queue.LogOptions{Name: "q"})
	r.backlog, err = queue.OpenBacklog(r.log, queue.BacklogEvents{Damaged: func(m queue.Mark) { r.lost += m.Items }})
	check(r, err)
}

func (r *rig) openLog(o queue.LogOptions) queue.Log {
	r.Helper()
	log, err := r.backend.OpenLog(o)
	check(r, err)
	return log
}

// close stops cleanly, which leaves the log's items in segments.
func (r *rig) close() {
	r.Helper()
	if r.log != nil {
		r.backlog.Close()
		check(r, errors.Join(r.log.Close(), r.backend.Close()))
		r.log = nil
	}
}

func (r *rig) reopen() {
	r.Helper()
	r.close()
	r.open()
}

// events makes n events that no earlier call has made.
func (r *rig) events(n int) []string {
	events := make([]string, n)
	for i := range events {
		r.made++
		events[i] = fmt.Sprintf("event %d", r.made)
	}
	return events
}

func blocksOf(events ...string) []*queue.Block {
	items := make([]queue.Item, len(events))
	for i, e := range events {
		items[i].Data = []byte(e)
	}
	queue.Stamp(items, queue.ID{Prefix: [12]byte{1}})
	return queue.Encode(items)
}

// add stores events as one block.
func (r *rig) add(events ...string) []string {
	r.Helper()
	_, err := r.log.Append(blocksOf(events...)).Wait()
	check(r, err)
	return events
}

// fill stores blocks of 50 events, in segments of about 4 KiB, until there are that many segments.
func (r *rig) fill(segments int) (events []string) {
	r.Helper()
	r.log.Limit(1)
	for len(r.segments()) < segments {
		for range 5 {
			events = append(events, r.add(r.events(50)...)...)
		}
		_, err := r.log.(*handle).copyOut(nil)
		check(r, err)
	}
	return events
}

func (r *rig) peek(n int) []queue.Item {
	r.Helper()
	items, err := r.backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: uint64(n), Bytes: 1 << 40})
	check(r, err)
	return items
}

func (r *rig) settle(items []queue.Item, sync bool) {
	r.Helper()
	_, err := r.backlog.Settle(queue.Spans(items), sync)
	check(r, err)
}

// want requires exactly these events to wait, and so many to have been counted as lost.
func (r *rig) want(events []string, lost int) {
	r.Helper()
	var got []string
	for _, it := range r.peek(1 << 30) {
		got = append(got, string(it.Data))
	}
	n := r.backlog.Waiting().Items
	if !slices.Equal(got, events) || n != uint64(len(events)) || r.lost != uint64(lost) {
		r.Fatalf("%d counted, %d read and %d lost; want %d and %d lost\n got %.400s\nwant %.400s\n%s",
			n, len(got), r.lost, len(events), lost, fmt.Sprint(got), fmt.Sprint(events), r.logs.text.String())
	}
}

// wantWorking is want, before and after one more append and a restart.
func (r *rig) wantWorking(events []string, lost int) {
	r.Helper()
	r.want(events, lost)
	events = slices.Concat(events, r.add(r.events(2)...))
	r.want(events, lost)
	r.reopen()
	r.want(events, lost)
	r.wantSizeKnown()
}

func (r *rig) wantSizeKnown() {
	r.Helper()
	r.log.(*handle).release()
	var size int64
	files := r.snapshot()
	for _, name := range r.segments() {
		size += int64(len(files[name]))
	}
	if r.log.Size() != size {
		r.Fatalf("Size is %d, and the segments hold %d", r.log.Size(), size)
	}
}

func (r *rig) segments() (names []string) {
	entries, _ := os.ReadDir(r.dir)
	for _, e := range entries {
		if segmentIndex(e.Name()) != 0 {
			names = append(names, e.Name())
		}
	}
	return names
}

// files is a folder's content, by relative path.
type files map[string]string

func readFiles(t testing.TB, dir string) files {
	t.Helper()
	found := files{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			var data []byte
			data, err = os.ReadFile(filepath.Join(dir, name))
			found[name] = string(data)
		}
		return err
	}))
	return found
}

// snapshot is the log's folder at this moment.
func (r *rig) snapshot() files { return readFiles(r, r.dir) }

// restore stops, and leaves no journal and a log's folder with the files, of which later ones win.
func (r *rig) restore(layers ...files) {
	r.Helper()
	r.close()
	check(r, os.RemoveAll(filepath.Join(r.opts.Dir, "journal")))
	r.replace(r.dir, layers...)
}

func (r *rig) replace(dir string, layers ...files) {
	r.Helper()
	check(r, os.RemoveAll(dir))
	for _, layer := range layers {
		writeFiles(r, dir, layer)
	}
	r.lost = 0
	r.logs.text.Reset()
}

func writeFiles(t testing.TB, dir string, content files) {
	t.Helper()
	for name, data := range content {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(data), 0o600))
	}
}

// kill stops, and returns the data folder as a kill just before would have left it.
func (r *rig) kill() files {
	r.Helper()
	left := readFiles(r, r.opts.Dir)
	r.close()
	return left
}

// restart opens a data folder that holds the files, of which later ones win.
func (r *rig) restart(layers ...files) {
	r.Helper()
	r.close()
	r.replace(r.opts.Dir, layers...)
	r.open()
}

func (r *rig) keptAside() (kept string) {
	for name, data := range r.snapshot() {
		if strings.HasPrefix(name, "damaged/") {
			kept += data
		}
	}
	return kept
}

func flip(data string, at int, bits byte) string {
	b := []byte(data)
	b[at] ^= bits
	return string(b)
}
