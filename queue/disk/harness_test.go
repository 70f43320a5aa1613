package disk

import (
	"bytes"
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

// rig is a data folder with one log, "q", that is opened, damaged and opened again.
type rig struct {
	*testing.T
	backend *Backend
	dir     string
	logs    transcript
	log     queue.Log
	backlog *queue.Backlog
	lost    uint64
	made    int // events so far
}

func newRig(t *testing.T, opts Options) *rig {
	r := &rig{T: t}
	opts.Dir, opts.Logger = t.TempDir(), slog.New(slog.NewTextHandler(&r.logs, nil))
	if opts.idle == 0 {
		opts.idle = time.Hour
	}
	var err error
	r.backend, err = Open(opts)
	check(t, err)
	r.dir = filepath.Join(QueueFolder(opts.Dir), "q")
	t.Cleanup(func() {
		r.close()
		check(t, r.backend.Close())
	})
	r.open()
	return r
}

func (r *rig) open() {
	r.Helper()
	var err error
	r.log, err = r.backend.OpenLog(queue.LogOptions{Name: "q"})
	check(r, err)
	r.backlog, err = queue.OpenBacklog(r.log, queue.BacklogEvents{Damaged: func(m queue.Mark) { r.lost += m.Items }})
	check(r, err)
}

func (r *rig) close() {
	r.Helper()
	if r.log != nil {
		r.backlog.Close()
		check(r, r.log.Close())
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

// fill stores blocks of 50 events, in segments of about 4 KiB, until there are that many segments and the last is not empty.
func (r *rig) fill(segments int) (events []string) {
	r.Helper()
	r.log.Limit(1)
	for more := true; more; {
		more = len(r.segments()) < segments
		events = append(events, r.add(r.events(50)...)...)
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
	if n := r.backlog.Waiting().Items; !slices.Equal(got, events) || n != uint64(len(events)) || r.lost != uint64(lost) {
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

// snapshot is the log's folder as a kill at this moment would leave it.
func (r *rig) snapshot() files { return readFiles(r, r.dir) }

// restore closes the log and replaces its folder with the files, of which later ones win.
func (r *rig) restore(layers ...files) {
	r.Helper()
	r.close()
	check(r, os.RemoveAll(r.dir))
	check(r, os.Mkdir(r.dir, 0o700))
	for _, layer := range layers {
		for name, data := range layer {
			check(r, os.WriteFile(filepath.Join(r.dir, name), []byte(data), 0o600))
		}
	}
	r.lost = 0
	r.logs.text.Reset()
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
