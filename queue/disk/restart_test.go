package disk

import (
	"testing"
	"testing/synctest"
	"time"
)

// stopCheckpointer leaves the checkpoints to the test.
func (r *rig) stopCheckpointer() {
	j := r.backend.journal
	close(j.stopCheckpoints)
	<-j.checkpointStopped
	j.stopCheckpoints = make(chan struct{})
}

func TestAStartWithALongJournalTakesEventsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{})
		r.stopCheckpointer()
		var events []string
		for range keptFiles + lagFiles + 1 {
			events = append(events, r.add(r.events(1)...)...)
			check(t, r.backend.journal.await(&request{class: checkpointing, newFile: true}))
		}
		r.restart(r.kill())
		began := time.Now()
		events = append(events, r.add(r.events(1)...)...)
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the first event waited for %v", waited)
		}
		r.want(events, 0)
	})
}
