package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func TestAdviceArrivesInOrder(t *testing.T) {
	testkit.Bin(t, "hubd")
	var out proc.Buffer
	if err := run(t.Context(), &out, 0); err != nil {
		t.Fatal(err)
	}
	want := "subscriber: confirmed advice, for 864000 seconds\n"
	for _, text := range advice {
		want += fmt.Sprintf("subscriber: got %q\n", text)
	}
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("it printed:\n%s", out.String())
	}
}
