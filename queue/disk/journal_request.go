package disk

import "github.com/bulkhub/bulkhub/queue"

// request is something for the journal's writer to make durable. One that holds nothing asks for a sync.
type request struct {
	class      class
	appends    []pendingAppend
	charged    bool // the appends count towards their logs' sizes
	changes    []*change
	needsFrame bool // a frame is written even if there is nothing in it
	newFile    bool // the head is closed first
	alwaysSync bool // it is synced even if appends are not

	done <-chan struct{} // closed once at and err are set
	at   queue.Mark      // of the first append
	err  error
}

// finish ends a request's appends. Without an error, the logs have been given their entries.
func (r *request) finish(err error) {
	r.err = err
	for _, a := range r.appends {
		l := a.log
		if err != nil && r.charged {
			l.charge(-a.size)
		}
		l.mu.Lock()
		l.appending--
		if l.appending == 0 {
			l.appended.Broadcast()
		}
		l.mu.Unlock()
	}
}

// refuse ends a request that is in no group.
func (r *request) refuse(err error) {
	done := make(chan struct{})
	close(done)
	r.done = done
	r.finish(err)
}

// submit adds a request to the next group.
func (j *journal) submit(r *request) {
	j.mu.Lock()
	if j.closed {
		j.mu.Unlock()
		r.refuse(errClosed)
		return
	}
	r.done = j.groupDone
	j.pending = append(j.pending, r)
	if len(r.appends) > 0 {
		j.pendingSize += r.appends[0].size
	}
	first := len(j.pending) == 1
	j.mu.Unlock()
	if first {
		signal(j.writerWake)
	}
}

func (j *journal) await(r *request) error {
	j.submit(r)
	<-r.done
	return r.err
}

// syncSoon has the notes synced, and does not wait for that.
func (j *journal) syncSoon() { j.submit(&request{class: checkpointing}) }

// note writes a change that has no blocks, if c is not nil. With sync, all notes are then durable.
func (j *journal) note(c *change, sync bool) error {
	if c != nil && !j.writeNote(c) {
		return j.awaitRoom(&request{class: moving, changes: []*change{c}})
	}
	if sync {
		return j.await(&request{class: checkpointing})
	}
	return nil
}

// writeNote writes a change at once, without waiting for a sync that is under way,
// and reports whether it could. After that, a kill cannot lose it.
func (j *journal) writeNote(c *change) bool {
	f := (&frame{changes: []*change{c}}).encode()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if j.head == nil || j.head.offset+f.size()+j.reserve(moving) > min(j.head.size, 2*j.fileSize) {
		return false
	}
	if j.writeFrame(f) != nil {
		return false
	}
	j.unsynced = true
	return true
}

// awaitRoom is await, with one more try after a checkpoint if the disk is full.
func (j *journal) awaitRoom(r *request) error {
	err := j.await(r)
	if diskFull(err) && j.awaitFreeFile() {
		return j.await(r)
	}
	return err
}
