package disk

import (
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// noRoomForSegments is a file system on which only the journal's files can be written.
type noRoomForSegments struct{ hookedFS }

func (f noRoomForSegments) Space(path string) (total, free int64) {
	if strings.Contains(path, "queues") {
		return 1 << 30, 0
	}
	return f.hookedFS.Space(path)
}

// On a full disk, the room for a log's copy can come only from the journal's own files.
func TestALogThatCannotBeCopiedKeepsOnlyTheFilesThatItMust(t *testing.T) {
	t.Parallel()
	for name, leftInFirst := range map[string]int{"nothing": 0, "a little": 1} {
		t.Run("the first file holds "+name, func(t *testing.T) {
			r := newRig(t, Options{FS: noRoomForSegments{}})
			r.stopCheckpointer()
			j := r.backend.journal
			var events []string
			for range 2 {
				for range 10 {
					events = append(events, r.add(queuetest.Noise(len(events), 15_000))...)
				}
				check(t, j.await(&request{class: checkpointing, newFile: true}))
			}
			r.settle(r.peek(10-leftInFirst), false)
			first := j.full[0]
			j.checkpoint(sweeping)
			if slices.Contains(j.full, first) {
				t.Error("the first file was not freed")
			}
			r.opts.FS = hookedFS{}
			r.restart(r.kill())
			r.wantWorking(events[10-leftInFirst:], 0)
		})
	}
}
