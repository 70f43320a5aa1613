package main

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestOneCycleOfTheSoakAddsUp(t *testing.T) {
	var out bytes.Buffer
	args := []string{"-hubd", testkit.Bin(t, "hubd"), "-only", "soak", "-scale", "0.002", "-rounds", "1"}
	if err := run(args, &out, io.Discard); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
}

func TestTheLedgerSeesLossesAndDisorder(t *testing.T) {
	l := newLedger()
	l.issue(soakKeys+1, "keyed")
	l.arrive("", soakEvent{"keyed", soakKeys}, soakEvent{"keyed", 0}, soakEvent{"keyed", 0})
	lost, dupes, err := l.audit(0)
	if lost != soakKeys-1 || dupes != 1 || err == nil || !strings.Contains(err.Error(), "same key") {
		t.Errorf("%d lost, %d repeated: %v", lost, dupes, err)
	}
}
