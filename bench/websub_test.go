package main

import (
	"bytes"
	"io"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// run fails if a subscriber is left out.
func TestTinyFanOutSurvivesAKill(t *testing.T) {
	var out bytes.Buffer
	args := []string{"-hubd", testkit.Bin(t, "hubd"), "-only", "websub-crash", "-scale", "0.01", "-rounds", "1"}
	if err := run(args, &out, io.Discard); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
}
