package engine

import (
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
)

func TestAQueueThatCannotBeReadIsNotToldToMoveItsItems(t *testing.T) {
	for reason, wantMove := range map[string]bool{
		"connection refused":                            true,
		batcher.UnreadablePrefix + "input/output error": false,
	} {
		sub := ctl.Subqueue{State: ctl.Running, Items: 1, Error: reason, LastError: &ctl.Failure{Reason: reason}}
		hint := hintFor(&ctl.Queue{ID: "logs"}, &sub)
		if hint == "" || strings.Contains(hint, "hubctl move") != wantMove {
			t.Errorf("for %q the hint is %q", reason, hint)
		}
	}
}
