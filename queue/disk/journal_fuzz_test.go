package disk

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"slices"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// memoryFile is a journal file that a replay can read and repair without a system call.
type memoryFile struct {
	vfs.File
	data []byte
}

func (f memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

func (f memoryFile) WriteAt(p []byte, offset int64) (int, error) {
	return copy(f.data[offset:], p), nil
}

func (memoryFile) Sync() error { return nil }

// noFolders is a file system on which damaged bytes cannot be kept aside.
type noFolders struct{ vfs.FS }

func (noFolders) Mkdir(string) error { return syscall.EROFS }

// replayed replays a journal of one file, and may repair its bytes.
func replayed(t testing.TB, data []byte) *Backend {
	b := &Backend{
		opts:  Options{Logger: slog.New(slog.DiscardHandler)},
		files: durable.Files{FS: noFolders{}},
		logs:  map[queue.LogOptions]*log{}, volumes: map[string]*volume{},
	}
	b.journal = &journal{backend: b, readers: make(slots, 1)}
	file := &diskFile{path: "no such file", file: memoryFile{data: data}, size: int64(len(data))}
	header, inUse, err := file.readHeader()
	check(t, err)
	r := replay{journal: b.journal, logs: map[logIdentity]*replayedLog{}}
	if inUse {
		check(t, r.replayFile(&journalFile{diskFile: file, fileHeader: header, logs: map[*log]bool{}}))
	}
	r.install()
	return b
}

// sampleJournal is a journal file with groups, notes, a fan-out, a move and a removal.
type sampleJournal struct {
	data   []byte
	header fileHeader
	frames []*foundFrame
}

func newSampleJournal(t testing.TB) (s sampleJournal) {
	opts := crashOptions(t.TempDir(), new(transcript))
	opts.FS, opts.fileSize = hookedFS{}, 256<<10
	b, err := Open(opts)
	check(t, err)
	defer b.Close()
	logs := map[string]queue.Log{}
	for _, name := range []string{"q", "q/dead", "other", "brief"} {
		logs[name], err = b.OpenLog(queue.LogOptions{Name: name})
		check(t, err)
	}
	settleAll := func(log queue.Log) {
		cursor := new(queue.Cursor)
		cursor.Settle(queue.Span{To: log.End()})
		check(t, log.SaveCursor(cursor, false))
	}
	write := func(w queue.Write) {
		_, err := b.Write(w).Wait()
		check(t, err)
	}
	queuetest.Append(t, logs["brief"], "removed")
	settleAll(logs["brief"])
	check(t, logs["brief"].Remove())
	both := blocksOf("one", "two")
	write(queue.Write{Appends: []queue.Append{{Log: logs["q"], Blocks: both}, {Log: logs["other"], Blocks: both}}})
	settleAll(logs["other"])
	write(queue.Write{
		Appends: []queue.Append{{Log: logs["q/dead"], Blocks: blocksOf("one")}},
		Source:  logs["q"], Settled: []queue.Span{{To: queue.Mark{Items: 1, Bytes: 3}}},
	})
	queuetest.Append(t, logs["other"], "three")
	queuetest.Append(t, logs["q"], "the last")

	left := readFiles(t, opts.Dir)
	s.data = []byte(left[left.holding("the last")[0]])
	s.header, _ = parseFileHeader(s.data)
	w := newWindow(bytes.NewReader(s.data), "", int64(len(s.data)))
	defer w.release()
	for offset := int64(firstFrameAt); ; {
		frame, err := nextFrame(&w, &journalFile{fileHeader: s.header}, offset)
		if errors.Is(err, io.EOF) {
			s.data = s.data[:roundUp(offset, pageSize)]
			return s
		}
		check(t, err)
		s.frames, offset = append(s.frames, frame), frame.stop()
	}
}

// place turns a number into an offset near a frame, since most of the file is padding.
func (s sampleJournal) place(n uint16) int {
	return int(s.frames[int(n>>8)%len(s.frames)].offset) + int(n&0xff) - 16
}

// payloadAt returns the block that a log has at an item, or nil.
func payloadAt(t testing.TB, l *log, item uint64) []byte {
	for block, err := range l.Scan(item) {
		check(t, err)
		if block.At.Items == item {
			return block.Payload
		}
	}
	return nil
}

// FuzzJournal overwrites a part of a journal file, copies one part over another and cuts the end off.
// A frame that this spares must count, and nothing may be read or settled that was not written.
func FuzzJournal(f *testing.F) {
	s := newSampleJournal(f)
	sound := replayed(f, slices.Clone(s.data))
	f.Add([]byte{0xff}, uint16(0x0440), uint16(0), uint16(0), uint8(0), uint16(0))
	f.Add(make([]byte, 512), uint16(0x0310), uint16(0), uint16(0), uint8(0), uint16(pageSize-60))
	f.Add(s.header.salt[:], uint16(0x0105), uint16(0x0410), uint16(0x0710), uint8(200), uint16(0))

	f.Fuzz(func(t *testing.T, junk []byte, at, from, to uint16, length uint8, cut uint16) {
		data := slices.Clone(s.data)
		copy(data[s.place(at):], junk)
		copy(data[s.place(to):], s.data[s.place(from):][:length])
		data = data[:max(firstFrameAt, len(data)-int(cut))]
		spared := slices.DeleteFunc(slices.Clone(s.frames), func(frame *foundFrame) bool {
			return frame.stop() > int64(len(data)) ||
				!bytes.Equal(data[frame.offset:frame.stop()], s.data[frame.offset:frame.stop()])
		})
		for range 2 { // The second replay reads what the first has repaired.
			b := replayed(t, data)
			for _, frame := range spared {
				s.wantCounted(t, b, frame)
			}
			wantNothingMadeUp(t, b, sound, s)
		}
	})
}

// wantCounted requires all that a frame says to be known, but for the log that is removed.
func (s sampleJournal) wantCounted(t *testing.T, b *Backend, frame *foundFrame) {
	for _, section := range frame.sections {
		l := b.logs[section.options]
		if section.removed && l != nil {
			t.Fatalf("%s is back after its removal", section.options.Name)
		}
		if section.options.Name == "brief" {
			continue
		}
		if l == nil || l.end.Items < section.end.Items {
			t.Fatalf("the frame at %d did not reach %s", frame.offset, section.options.Name)
		}
		if section.cursor != nil && len(slices.Collect(section.cursor.Since(l.cursor))) > 0 {
			t.Fatalf("the frame at %d did not settle its items", frame.offset)
		}
		for _, e := range section.entries {
			want := s.data[e.offset:][:e.length]
			if !l.cursor.Covers(e.at.Items, e.end().Items) && !bytes.Equal(payloadAt(t, l, e.at.Items), want) {
				t.Fatalf("the frame at %d lost item %d of %s", frame.offset, e.at.Items, section.options.Name)
			}
		}
	}
}

func wantNothingMadeUp(t *testing.T, b, sound *Backend, s sampleJournal) {
	for options, l := range b.logs {
		if options.Name == "brief" {
			continue
		}
		whole := sound.logs[options]
		if whole == nil || l.end.Items > whole.end.Items || len(slices.Collect(l.cursor.Since(whole.cursor))) > 0 {
			t.Fatalf("%q has an end or a cursor that was never written", options.Name)
		}
		for block, err := range l.Scan(0) {
			check(t, err)
			if !bytes.Contains(s.data, block.Payload) {
				t.Fatalf("%s has the block %q", options.Name, block.Payload)
			}
		}
	}
}

// FuzzJournalTable gives any table sound checksums, as a faulty build might, and adds it to a journal.
// The logs that result must hold together.
func FuzzJournalTable(f *testing.F) {
	s := newSampleJournal(f)
	for _, frame := range s.frames {
		f.Add(s.data[frame.offset+frameHeaderSize:][:frame.tableSize], uint8(frame.payloadSize))
	}
	f.Fuzz(func(t *testing.T, table []byte, payloadSize uint8) {
		last := s.frames[len(s.frames)-1]
		data := slices.Clone(s.data)
		data = s.appendFrame(data, frameHeader{synced: last.synced + 1, payloadSize: int64(payloadSize)}, table)
		data = s.appendFrame(data, frameHeader{synced: last.synced + 2}, []byte{0}) // It vouches for the first.
		for options, l := range replayed(t, data).logs {
			var next uint64
			for _, e := range l.entries {
				if e.at.Items < next || e.end().Items <= e.at.Items || e.end().Items > l.end.Items {
					t.Fatalf("%q has the items %d to %d after %d, and ends at %d",
						options.Name, e.at.Items, e.end().Items, next, l.end.Items)
				}
				next = e.end().Items
			}
			if l.cursor.End().Items > l.end.Items {
				t.Fatalf("%q has settled items after its end, and would skip new ones", options.Name)
			}
			for _, err := range l.Scan(0) {
				check(t, err)
			}
		}
	})
}

func (s sampleJournal) appendFrame(data []byte, h frameHeader, table []byte) []byte {
	h.tableSize, h.tableSum = int64(len(table)), checksum(table)
	frame := make([]byte, h.size())
	h.put(frame, s.header.salt, int64(len(data)))
	copy(frame[frameHeaderSize:], table)
	return append(data, frame...)
}
