package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// Publishers leave maxReserve, or a quarter of a small disk, for dead letters.
	// A segment goes only once its rejected items are stored elsewhere, so a disk
	// that is filled to the last byte with a few of them in each could never drain.
	maxReserve = 16 << 20
	// Free space is measured again after maxCredit bytes, sooner on a disk that is nearly full, and after measureEvery.
	maxCredit    = 8 << 20
	measureEvery = time.Second
	// probeSize is the room that a volume must have to count as ready.
	probeSize = 64 << 10
	// volumeSlots is how many goroutines may read a volume's logs at a time, and how many may change them.
	// It bounds the threads and descriptors that a slow disk can hold.
	volumeSlots = 4
)

// volume is the data folder, or a queue's own path: a place that can fill up, fail or hang by itself.
type volume struct {
	files            durable.Files
	dir              string
	patience         time.Duration // 0 for the data folder, without which nothing can go on
	readers, writers slots
	overdue          atomic.Int32 // calls that have outlasted patience and still run
	owed             atomic.Int64 // bytes that are in the journal, and may yet be copied here

	// path.go uses these for a queue's own path.
	expected atomic.Pointer[[]*log]      // the logs that the journal knew at the start, until any log is found here
	folder   atomic.Pointer[fs.FileInfo] // the folder that is locked
	replaced atomic.Bool                 // dir was seen to lead elsewhere

	spaceMu     sync.Mutex
	meter       slots // for the call that measures
	total, free int64
	measured    time.Time
	credit      int64 // bytes that may be admitted before the next measurement

	mu      sync.Mutex
	failing map[*log]error // the logs that cannot be copied here
}

// slots is a semaphore.
type slots chan struct{}

func newVolume(files durable.Files, dir string, patience time.Duration) *volume {
	return &volume{
		files: files, dir: dir, patience: patience, failing: map[*log]error{},
		readers: make(slots, volumeSlots), writers: make(slots, volumeSlots), meter: make(slots, 1),
	}
}

// volumeLocked returns the volume of a LogOptions.Path.
func (b *Backend) volumeLocked(path string) *volume {
	if b.volumes[path] == nil {
		b.volumes[path] = newVolume(b.files, path, b.opts.patience)
	}
	return b.volumes[path]
}

// allVolumes returns the data folder's volume, and then the others.
func (b *Backend) allVolumes() []*volume {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []*volume
	for _, path := range slices.Sorted(maps.Keys(b.volumes)) {
		all = append(all, b.volumes[path])
	}
	return all
}

// unavailable turns an error of the disk into advice.
func unavailable(err error) error {
	switch {
	case err == nil || fault.Is(err, fault.Unavailable):
		return err
	case diskFull(err):
		return fault.New(fault.Unavailable,
			"the disk is full (%v); intake resumes by itself once queues drain or space is freed", err)
	}
	return fault.New(fault.Unavailable, "cannot write to disk (%v); intake resumes by itself once the disk works", err)
}

func diskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// hung returns an error while a call on the volume is overdue.
func (v *volume) hung() error {
	if v.overdue.Load() > 0 {
		return v.errHung()
	}
	return nil
}

func (v *volume) errHung() error { return fmt.Errorf("%s has not answered for %v", v.dir, v.patience) }

// run is runFor for a job that has no result.
func (v *volume) run(s slots, job func() error) error {
	_, err := runFor(v, s, func() (struct{}, error) { return struct{}{}, job() })
	return err
}

// runFor runs a job that uses the volume's files, once one of the slots is free. If the job
// outlasts the volume's patience, it goes on by itself, and runFor fails until it has ended.
func runFor[T any](v *volume, s slots, job func() (T, error)) (result T, err error) {
	if v.patience == 0 {
		s <- struct{}{}
		defer func() { <-s }()
		return job()
	}
	if err := v.acquire(s); err != nil {
		return result, err
	}
	var outcome struct {
		result T
		err    error
	}
	done := make(chan struct{})
	go func() {
		outcome.result, outcome.err = inSameFolder(v, job)
		<-s
		close(done)
	}()
	select {
	case <-done:
		return outcome.result, outcome.err
	case <-time.After(v.patience):
	}
	v.overdue.Add(1)
	go func() {
		<-done
		v.overdue.Add(-1)
	}()
	return result, v.errHung()
}

// acquire waits for a slot for as long as the jobs that hold them make progress.
func (v *volume) acquire(s slots) error {
	for v.overdue.Load() == 0 {
		select {
		case s <- struct{}{}:
			return nil
		case <-time.After(v.patience / 4):
		}
	}
	return v.errHung()
}

// measureLocked updates total and free.
func (v *volume) measureLocked() error {
	space, err := runFor(v, v.meter, func() ([2]int64, error) {
		total, free := v.files.Space(v.dir)
		return [2]int64{total, free}, nil
	})
	if err == nil {
		v.total, v.free, v.measured = space[0], space[1], time.Now()
	}
	return err
}

func (v *volume) reserveLocked() int64 { return min(v.total/4, maxReserve) }

// roomLocked is what publishers may still store.
func (v *volume) roomLocked() int64 {
	if v.total == 0 { // The file system does not tell, so a write will.
		return 1 << 60
	}
	return v.free - v.owed.Load() - v.reserveLocked()
}

// admit refuses a publisher's bytes if they would eat into the reserve.
func (v *volume) admit(bytes int64) error {
	if err := v.hung(); err != nil {
		return err
	}
	v.spaceMu.Lock()
	defer v.spaceMu.Unlock()
	v.credit -= bytes
	if v.credit >= 0 && time.Since(v.measured) < measureEvery {
		return nil
	}
	if err := v.measureLocked(); err != nil {
		return err
	}
	left := v.roomLocked() - bytes
	v.credit = min(left/256, maxCredit)
	if left >= 0 {
		return nil
	}
	return fmt.Errorf("%s has %s free, %s is due to be copied there from the journal, "+
		"and %s is kept for dead letters: %w",
		v.dir, bytesText(v.free), bytesText(v.owed.Load()), bytesText(v.reserveLocked()), syscall.ENOSPC)
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// space describes the volume as it is now.
func (v *volume) space() queue.Space {
	var missing []string
	refusal := v.admit(probeSize)
	if refusal == nil {
		missing, refusal = v.failures()
	}
	v.spaceMu.Lock()
	defer v.spaceMu.Unlock()
	low := diskFull(refusal) || v.roomLocked() < 2*v.reserveLocked() && v.roomLocked() < v.total/8
	return queue.Space{
		Name: v.dir, Total: v.total, Free: v.free, Low: low, Refusal: unavailable(refusal), MissingLogs: missing,
	}
}

// setFailure records why a log cannot be copied to the volume, or with nil that it can.
func (v *volume) setFailure(l *log, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil {
		delete(v.failing, l)
	} else {
		v.failing[l] = err
	}
}

func (v *volume) failingLogs() []*log {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.failing))
}

// failures returns why one of the volume's logs cannot be copied to it, or nil.
// If the only trouble is that some logs are missing, it returns their names too.
func (v *volume) failures() (missing []string, why error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for l, err := range v.failing {
		if !isMissing(err) {
			return nil, err
		}
		missing, why = append(missing, l.options.Name), err
	}
	slices.Sort(missing)
	return missing, why
}

// Spaces implements queue.SpaceReporter.
func (b *Backend) Spaces() []queue.Space {
	var spaces []queue.Space
	for _, v := range b.allVolumes() {
		spaces = append(spaces, v.space())
	}
	spaces[0].Refusal = cmp.Or(spaces[0].Refusal, b.journal.ready())
	return spaces
}

// Ready implements queue.Backend. A path that is missing does not count, since
// it may be so for long, and a load balancer would turn away from all the other queues.
func (b *Backend) Ready() error {
	for _, space := range b.Spaces() {
		if space.Refusal != nil && !isMissing(space.Refusal) {
			return space.Refusal
		}
	}
	return nil
}
