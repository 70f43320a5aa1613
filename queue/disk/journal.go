package disk

import (
	"cmp"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// A journal file is full at a 32nd of its disk, within these bounds, or once it has maxFileEntries.
	// The second limit bounds the memory that entries take, and the time of a replay.
	minFileSize    = 64 << 10
	maxFileSize    = 8 << 20
	maxFileEntries = 128 << 10
	// keptFiles full files may wait for their items to be delivered before those are copied out.
	// Publishers wait while the checkpointer is more than lagFiles behind that.
	keptFiles = 4
	lagFiles  = 3

	firstEpoch = 1
)

// journal is the write-ahead log that all of a Backend's logs share. It is a few files that are
// used again and again, since syncing a file that does not grow is much the cheapest.
type journal struct {
	backend  *Backend
	dir      string
	fileSize int64
	readers  slots

	// epoch grows with each failure, which may have cost notes that were not yet synced.
	epoch atomic.Uint64
	// stale says that the files may hold items which are settled, or which were published since the last sweep.
	stale atomic.Bool
	// published counts the groups that had appends.
	published atomic.Uint64
	// slow says that the disk, not the processor, is what limits publishers.
	slow atomic.Bool
	// spareBuffers is kept from one copy to the next, until a sweep.
	spareBuffers atomic.Pointer[segmentBuffers]

	writerWake, checkpointerWake     chan struct{}
	stopCheckpoints                  chan struct{}
	writerStopped, checkpointStopped chan struct{}

	writeMu  sync.Mutex   // held while a frame is written, but not while it is synced
	head     *journalFile // the file that frames go to; nil if the next needs a new one
	uncut    *journalFile // a file that still ends in a failed group
	sequence uint64       // of the last file that was started
	unsynced bool         // the head has notes that no sync has covered
	changed  bool         // a clean stop has something to do
	buffer   []byte

	mu          sync.Mutex
	full        []*journalFile // the files in use, but for the head, oldest first
	free        []*diskFile
	caughtUp    sync.Cond // signalled after each checkpoint
	rounds      uint64    // counts the checkpoints that have ended
	pending     []*request
	pendingSize int64         // about the bytes of their blocks
	groupDone   chan struct{} // of the group that pending will become
	removals    []*change     // those that no durable frame has recorded yet, oldest first
	failure     error         // why the last publisher was refused, until one succeeds
	stopping    bool          // only the last checkpoint is still to come
	closed      bool
}

func openJournal(b *Backend) (*journal, error) {
	total, _ := b.files.Space(b.opts.Dir)
	fileSize := max(minFileSize, min(cmp.Or(total/32, maxFileSize), maxFileSize)) / minFileSize * minFileSize
	j := &journal{
		backend:           b,
		dir:               filepath.Join(b.opts.Dir, "journal"),
		fileSize:          cmp.Or(b.opts.fileSize, fileSize),
		readers:           make(slots, volumeSlots),
		writerWake:        make(chan struct{}, 1),
		checkpointerWake:  make(chan struct{}, 1),
		stopCheckpoints:   make(chan struct{}),
		writerStopped:     make(chan struct{}),
		checkpointStopped: make(chan struct{}),
		groupDone:         make(chan struct{}),
	}
	b.journal = j
	j.caughtUp.L = &j.mu
	j.epoch.Store(firstEpoch)
	if err := j.recover(); err != nil {
		j.closeFiles()
		return nil, err
	}
	go (&writer{journal: j}).run()
	go (&checkpointer{journal: j}).run()
	return j, nil
}

// signal wakes a goroutine, unless it is about to wake anyway.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// close takes a last checkpoint, and syncs whatever that leaves in the journal.
func (j *journal) close() error {
	j.mu.Lock()
	again := j.stopping
	j.stopping = true
	j.caughtUp.Broadcast()
	j.mu.Unlock()
	if again {
		return nil
	}
	close(j.stopCheckpoints)
	<-j.checkpointStopped
	j.backend.workers.Wait()
	err := j.note(nil, true)
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	signal(j.writerWake)
	<-j.writerStopped
	j.closeFiles()
	return err
}

// closeFiles reports no error, since whatever matters has been synced.
func (j *journal) closeFiles() {
	if j.head != nil {
		_ = j.head.file.Close()
	}
	for _, f := range j.full {
		_ = f.file.Close()
	}
	for _, f := range j.free {
		_ = f.file.Close()
	}
}

// ready returns why publishers are refused, or nil. After a failure it tries a write of
// its own, so that a daemon that is sent no more events still notices the recovery.
func (j *journal) ready() error {
	j.mu.Lock()
	failure := j.failure
	j.mu.Unlock()
	if failure == nil {
		return nil
	}
	return unavailable(j.await(&request{class: publishing, needsFrame: true}))
}

// errRetired says that entries were read too late: their file is no longer theirs.
var errRetired = errors.New("the journal file has been retired")

// read returns the blocks of entries, without those that are damaged.
func (j *journal) read(entries []entry) ([]queue.Stored, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	blocks := make([]queue.Stored, 0, len(entries))
	err := j.readEach(entries, nil, func(e entry, payload []byte, sound bool) {
		if sound {
			block := &queue.Block{Amount: e.amount, Payload: payload, Period: e.period}
			blocks = append(blocks, queue.Stored{At: e.at, Block: block})
		}
	})
	return blocks, err
}

// readEach passes each entry's payload to use, and keeps damaged ones aside.
// All the payloads are read into buffer. If that is nil, each has a slice of its own, which use may keep.
func (j *journal) readEach(entries []entry, buffer *[]byte, use func(e entry, payload []byte, sound bool)) error {
	j.readers <- struct{}{}
	defer func() { <-j.readers }()
	w := newWindow(nil, "", 0)
	defer w.release()
	for i, e := range entries {
		if i == 0 || e.file != entries[i-1].file {
			w.file, w.path, w.held = e.file.file, e.file.path, nil
		}
		// The window reads no further than it must for the last entry, and so for a lone one.
		w.size = e.offset + e.length
		if i+1 < len(entries) {
			w.size += windowSize
		}
		into := cmp.Or(buffer, new([]byte))
		payload, err := w.readInto(*into, e.offset, e.length)
		*into = payload
		if e.file.retired.Load() { // This comes after the read, so the bytes were read before any reuse.
			return errRetired
		}
		if err != nil {
			return err
		}
		sound := int64(len(payload)) == e.length && checksum(payload) == e.sum
		if !sound {
			w.keepAside(j.backend.files, j.backend.opts.Logger, e.offset, e.offset+e.length)
		}
		use(e, payload, sound)
	}
	return nil
}
