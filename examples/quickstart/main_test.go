package main

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func TestSamplesArriveInBatches(t *testing.T) {
	t.Parallel()
	testkit.Bin(t, "hubd")
	var out proc.Buffer
	if err := run(t.Context(), &out, true); err != nil {
		t.Fatal(err)
	}
	if got := out.String(); strings.Count(got, `"status":"paid"`) != samples || !strings.Contains(got, "got a batch of") {
		t.Errorf("it printed:\n%s", got)
	}
}

func TestSuggestedCommandsWork(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "curl")
	testkit.Bin(t, "hubd")
	var out proc.Buffer
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, &out, false) }()
	defer func() {
		interrupt()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()
	suggestions := regexp.MustCompile(`(?s)another terminal:(.*)Press Ctrl-C`)
	testkit.Eventually(
		t,
		"the suggestions",
		func() bool { return len(ended) > 0 || suggestions.MatchString(out.String()) },
	)
	script := suggestions.FindStringSubmatch(out.String())
	if script == nil {
		t.Fatalf("it ended early:\n%s", out.String())
	}

	shell := testkit.Command{
		Path: "sh",
		Args: []string{"-ec", script[1]},
		Dir:  t.TempDir(),
		Env:  []string{"no_proxy=127.0.0.1"},
	}.Run(
		t,
	)
	if shell.Code != 0 || strings.Count(shell.Stdout, `{"accepted":1}`) != 3 ||
		!strings.Contains(shell.Stdout, "takes no poison") {
		t.Errorf("exit %d:\n%s%s", shell.Code, shell.Stdout, shell.Stderr)
	}
	_, received, _ := strings.Cut(out.String(), "Press Ctrl-C")
	for _, event := range []string{`{"hello":"world"}`, `{"hello":"again"}`} {
		if !strings.Contains(received, event) {
			t.Errorf("the receiver never showed %s:\n%s", event, out.String())
		}
	}
}
