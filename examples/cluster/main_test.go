package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func TestEventsOutliveTheNodeThatTookThem(t *testing.T) {
	testkit.Bin(t, "hubd")
	var out proc.Buffer
	if err := run(t.Context(), &out, true); err != nil {
		t.Fatalf("%v after:\n%s", err, out.String())
	}
	_, after, _ := strings.Cut(out.String(), "Killing node A")
	for order := 1; order <= 4; order++ {
		if !strings.Contains(after, fmt.Sprintf(`receiver: {"order":%d}`, order)) {
			t.Fatalf("order %d did not arrive after the kill:\n%s", order, out.String())
		}
	}
}
