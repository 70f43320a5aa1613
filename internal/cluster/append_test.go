package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestSmallAppendsThatShareARecordAreCompressedTogether(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.node()
	log := c.log(a, "q")
	var texts []string
	var commits []queue.Commit
	c.must(a.logs.inFlight.Acquire(t.Context(), maxInFlight)) // No record is sent meanwhile.
	for i := range 200 {
		texts = append(texts, fmt.Sprint(i, strings.Repeat(" the same words", 20)))
		commits = append(commits, log.Append(queuetest.Blocks(texts[i])))
	}
	a.logs.inFlight.Release(maxInFlight)
	for i, commit := range commits {
		at, err := commit.Wait()
		if err != nil || at.Items != uint64(i) {
			t.Fatalf("append %d is at %v (%v)", i, at, err)
		}
	}
	c.wantWaiting(c.log(c.node(), "q"), texts...)
	if size, data := log.Size(), int64(log.End().Bytes); size > data/2 {
		t.Errorf("%d bytes take up %d", data, size)
	}
}
