package disk

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// smallLog is three blocks of two events in one segment.
type smallLog struct {
	events          []string
	name, bytes     string
	starts          []int // of each block, and the end
	killed, stopped files
}

// smallLogInFormat1 is a smallLog as format 1 wrote it: a segment with no summary, which a crash could tear.
func (r *rig) smallLogInFormat1() smallLog {
	s := smallLog{name: segmentName(1), starts: []int{0}}
	for range 3 {
		events := r.events(2)
		s.bytes += storedIn(1, queue.Stored{At: s.end(), Block: blocksOf(events...)[0]})
		s.events = append(s.events, events...)
		s.starts = append(s.starts, len(s.bytes))
	}
	s.killed = files{s.name: s.bytes}
	s.stopped = files{s.name: s.bytes}
	for i, name := range cursorFiles {
		s.killed[name] = cursorInFormat1(i+1, queue.Mark{}, new(queue.Cursor))
		s.stopped[name] = cursorInFormat1(i+3, s.end(), new(queue.Cursor))
	}
	return s
}

func cursorInFormat1(generation int, end queue.Mark, c *queue.Cursor) string {
	data := append(slices.Clone(cursorMagic), 1, 0, 0, 0, 0)
	data, _ = c.AppendBinary(appendMark(le.AppendUint64(data, uint64(generation)), end))
	le.PutUint32(data[4:], uint32(len(data)))
	return string(le.AppendUint32(data, checksum(data)))
}

// smallLog has no killed form, since a kill cannot change a segment.
func (r *rig) smallLog() smallLog {
	s := smallLog{starts: []int{int(storedSize(summarySize))}}
	for range 3 {
		s.events = append(s.events, r.add(r.events(2)...)...)
		s.starts = append(s.starts, int(r.log.Size()))
	}
	r.close()
	s.stopped, s.name = r.snapshot(), r.segments()[0]
	s.bytes = s.stopped[s.name]
	return s
}

func (s smallLog) end() queue.Mark {
	return queue.Mark{Items: uint64(len(s.events)), Bytes: uint64(len(strings.Join(s.events, "")))}
}

// blockAt returns the number of the block that holds a byte.
func (s smallLog) blockAt(offset int) int {
	i, _ := slices.BinarySearch(s.starts, offset+1)
	return i - 1
}

func TestATornEndOfFormat1IsCutOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.smallLogInFormat1()
	for n := range len(s.bytes) + 1 {
		t.Logf("cut to %d bytes", n)
		whole := s.blockAt(n)
		r.restore(s.killed, files{s.name: s.bytes[:n]})
		r.open()
		if repaired := r.logs.has("repaired the end"); repaired != (n != s.starts[whole]) {
			t.Fatalf("a repair was logged: %v", repaired)
		}
		r.wantWorking(s.events[:2*whole], 0)
		if kept := r.keptAside(); kept != "" {
			t.Fatalf("%q was taken for damage", kept)
		}
	}
}

func TestACutIntoWhatWasStoredIsCounted(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	for _, s := range []smallLog{r.smallLog(), r.smallLogInFormat1()} {
		for n := 0; n < len(s.bytes); n += 7 {
			whole := max(0, s.blockAt(n))
			r.restore(s.stopped, files{s.name: s.bytes[:n]})
			r.open()
			r.wantWorking(s.events[:2*whole], 6-2*whole)
		}
	}
}

func TestWhatAPowerCutLeavesAfterTheLastBlockOfFormat1(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.smallLogInFormat1()
	zeros := func(n int) string { return strings.Repeat("\x00", n) }
	next := segmentName(4)
	unfinished := storedIn(1, queue.Stored{At: s.end(), Block: blocksOf(r.events(60)...)[0]})
	endsInZeros := unfinished[:512-len(s.bytes)] + zeros(len(s.bytes)+len(unfinished)-512)
	for name, left := range map[string]files{
		"one zero":                   {s.name: s.bytes + zeros(1)},
		"a page of zeros":            {s.name: s.bytes + zeros(4096)},
		"more zeros than a window":   {s.name: s.bytes + zeros(3*windowSize)},
		"half a header, then zeros":  {s.name: s.bytes + s.bytes[:20] + zeros(4096)},
		"a block that ends in zeros": {s.name: s.bytes + endsInZeros},
		"half a block, then zeros":   {s.name: s.bytes + unfinished[:100] + zeros(4096)},
		"an empty segment":           {next: ""},
		"two empty segments":         {next: "", segmentName(9): ""},
		"a segment of zeros":         {next: zeros(4096)},
		"zeros, then an empty one":   {s.name: s.bytes + zeros(100), next: ""},
	} {
		t.Log(name)
		r.restore(s.killed, left)
		r.open()
		r.wantWorking(s.events, 0)
		if kept := r.keptAside(); kept != "" {
			t.Fatalf("%q was taken for damage", kept)
		}
	}
}

func TestZerosInWhatWasSyncedAreDamage(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.smallLogInFormat1()
	r.restore(s.stopped, files{s.name: s.bytes[:len(s.bytes)-20] + strings.Repeat("\x00", 20)})
	r.open()
	r.wantWorking(s.events[:4], 2)
	if r.keptAside() == "" {
		t.Fatal("nothing was kept aside")
	}
}

func TestAFlippedByteCostsOnlyItsBlock(t *testing.T) {
	for _, where := range []string{"the tail", "the tail after a kill", "an earlier segment", "an open log", "format 2"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, Options{})
			s := r.smallLogInFormat1()
			if where == "format 2" {
				s = r.smallLog()
			}
			for at := s.starts[0]; at < len(s.bytes); at++ {
				bits := []byte{0x01, 0x80, 0xff}[at%3]
				block := s.blockAt(at)
				masks := []byte{bits}
				if at == s.starts[block] { // wal's length, which may grow, shrink or run on
					masks = []byte{0x01, 0x40, 0x80, 0xff, s.bytes[at]}
				}
				for _, bits := range masks {
					t.Logf("byte %d of block %d xor %#x", at-s.starts[block], block, bits)
					r.flipped(s, where, at, bits)
				}
			}
		})
	}
}

func (r *rig) flipped(s smallLog, where string, at int, bits byte) {
	block := s.blockAt(at)
	bad := flip(s.bytes, at, bits)
	want, lost := slices.Delete(slices.Clone(s.events), 2*block, 2*block+2), 2
	if at == s.starts[block] { // The header has the length too.
		want, lost = s.events, 0
	}
	switch where {
	case "the tail", "format 2":
		r.restore(s.stopped, files{s.name: bad})
	case "the tail after a kill":
		r.restore(s.killed, files{s.name: bad})
		if block == 2 && lost > 0 && at-s.starts[block] <= headerSize { // Nothing else says how many it held.
			lost = 1
		}
	case "an earlier segment":
		later := r.events(2)
		last := queue.Stored{At: s.end(), Block: blocksOf(later...)[0]}
		r.restore(s.killed, files{s.name: bad, segmentName(4): storedIn(1, last)})
		want = slices.Concat(want, later)
	default:
		r.restore(s.killed)
	}
	r.open()
	if where == "an open log" {
		check(r, os.WriteFile(filepath.Join(r.dir, s.name), []byte(bad), 0o600))
	}
	r.want(want, lost)
	kept := r.keptAside()
	if lost > 0 && (kept != bad[s.starts[block]:s.starts[block+1]] || !r.logs.has("damaged")) {
		r.Fatalf("kept %q aside, and logged %s", kept, r.logs.text.String())
	}
	r.wantWorking(want, lost)
}

func TestADamagedSummaryCostsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.smallLog()
	for at := range s.starts[0] {
		r.restore(s.stopped, files{s.name: flip(s.bytes, at, 0x21)})
		r.open()
		r.wantWorking(s.events, 0)
	}
}

func TestAnEventThatLooksLikeABlockStaysAnEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	inner := storedIn(1, queue.Stored{At: queue.Mark{Items: 1 << 40}, Block: blocksOf("never published")[0]})
	r.add(inner)
	after := r.add(r.events(2)...)
	r.close()
	stopped, name := r.snapshot(), r.segments()[0]
	header := strings.Index(stopped[name], inner) - 1 - headerSize
	for at := header; at < header+headerSize; at++ {
		r.restore(stopped, files{name: flip(stopped[name], at, 0x10)})
		r.open()
		r.want(after, 1)
	}
}

func TestALostSegmentOrSectorIsCounted(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	events := r.fill(3)
	r.close()
	stopped, names := r.snapshot(), r.segments()
	for _, name := range names {
		data := stopped[name]
		zeroed := data[:100] + strings.Repeat("\x00", 512) + data[min(612, len(data)):]
		for how, left := range map[string]string{"deleted": "", "emptied": "", "zeroed": zeroed} {
			t.Log(name, how)
			r.restore(stopped, files{name: left})
			if how == "deleted" {
				check(t, os.Remove(filepath.Join(r.dir, name)))
			}
			r.open()
			// Blocks this small are not compressed, so a block's first event names it.
			var want []string
			for block := range slices.Chunk(events, 50) {
				at := strings.Index(data, block[0]+block[1])
				if at < 0 || how == "zeroed" && at-headerSize > 612 {
					want = append(want, block...)
				}
			}
			if len(want) == len(events) {
				t.Fatal("nothing was damaged")
			}
			r.wantWorking(want, len(events)-len(want))
		}
	}
}

func TestASegmentThatCannotBeReadIsNotSkipped(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	events := r.fill(2)
	path := filepath.Join(r.dir, r.segments()[0])
	check(t, errors.Join(os.Rename(path, path+".away"), os.Mkdir(path, 0o700))) // Reading a folder fails, even for root.
	_, err := r.backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: 1})
	if err == nil || !strings.Contains(err.Error(), path) {
		t.Fatalf("reading gave %v", err)
	}
	check(t, errors.Join(os.Remove(path), os.Rename(path+".away", path)))
	r.wantWorking(events, 0)
}

func TestAFolderDeletedUnderAnOpenLog(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.add(r.events(3)...)
	r.reopen()
	check(t, os.RemoveAll(r.dir))
	kept := r.add(r.events(2)...)
	r.want(kept, 3)
	r.reopen()
	r.wantWorking(kept, 3)
}

func TestADamagedCursorCostsOnlyDuplicates(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	events := r.fill(4)
	r.settle(r.peek(10), true)
	r.reopen()
	stale := r.snapshot()
	delivered := len(events) - 60
	r.settle(r.peek(delivered-10), true) // Segments go, which only the newer cursor explains.
	r.close()
	stopped := r.snapshot()
	a, b := cursorFiles[0], cursorFiles[1]
	cases := []files{{a: "", b: ""}, {a: "\x00\x00\x00\x00", b: strings.Repeat("\x00", 4096)}}
	for _, name := range cursorFiles {
		for at := range len(soundCursor([]byte(stopped[name]))) + 4 {
			cases = append(cases, files{name: stopped[name][:at]}, files{name: flip(stopped[name], at, 0x04)})
		}
	}
	for _, damage := range cases {
		t.Logf("%q", damage)
		r.restore(stopped, damage)
		r.open()
		n := len(r.peek(1 << 30))
		if n < 60 || !r.logs.has("cursor") {
			t.Fatalf("%d items wait, and the log has %s", n, r.logs.text.String())
		}
		r.wantWorking(events[len(events)-n:], 0)
	}

	t.Log("stale, as after a power cut")
	r.restore(stale, files{a: stale[b], b: stale[a]})
	r.open()
	r.wantWorking(events[10:], 0)

	t.Log("missing")
	delete(stale, a)
	delete(stale, b)
	r.restore(stale)
	r.open()
	r.wantWorking(events, 0)
}

func TestACursorAheadOfItsLogSkipsNothingNew(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.add(r.events(2)...)
	r.reopen()
	older := r.snapshot()
	r.add(r.events(8)...)
	r.settle(r.peek(9), true)
	r.close()
	newer := r.snapshot()
	r.restore(older, files{cursorFiles[0]: newer[cursorFiles[0]], cursorFiles[1]: newer[cursorFiles[1]]})
	r.open()
	r.wantWorking(nil, 1)
}

func TestANewerFormatIsLeftUntouched(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.smallLogInFormat1()
	// newer raises the version of the record at start, whose checksum follows n bytes.
	newer := func(data string, start, n int) string {
		b := []byte(data)
		b[start+3] = formatVersion + 1
		le.PutUint32(b[start+n:], checksum(b[start:start+n]))
		return string(b)
	}
	cursor := s.stopped[cursorFiles[1]]
	for name, changed := range map[string]files{
		"a block":                 {s.name: newer(s.bytes, s.starts[1]+1, 36)},
		"a torn block":            {s.name: newer(s.bytes, s.starts[2]+1, 36)[:len(s.bytes)-3]},
		"before an empty segment": {s.name: newer(s.bytes, 1, 36), segmentName(4): ""},
		"a cursor":                {cursorFiles[1]: newer(cursor, 0, int(le.Uint32([]byte(cursor[4:8]))))},
	} {
		r.restore(s.stopped, changed)
		before := r.snapshot()
		b := openBackend(t, r.opts.Dir)
		_, err := b.OpenLog(queue.LogOptions{Name: "q"})
		check(t, b.Close())
		if !errors.Is(err, ErrNewerFormat) || !strings.Contains(err.Error(), r.dir) {
			t.Errorf("%s: %v", name, err)
		}
		if !maps.Equal(before, r.snapshot()) {
			t.Errorf("%s: the files changed", name)
		}
	}

	dir := t.TempDir()
	future := files{"format": fmt.Sprintln(formatVersion + 1)}
	check(t, os.WriteFile(filepath.Join(dir, "format"), []byte(future["format"]), 0o600))
	if _, err := Open(Options{Dir: dir}); !errors.Is(err, ErrNewerFormat) || !maps.Equal(future, readFiles(t, dir)) {
		t.Errorf("a newer data folder: %v, %q", err, readFiles(t, dir))
	}
}
