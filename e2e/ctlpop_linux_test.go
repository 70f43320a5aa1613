package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestPopHandsOverAnItemThatItCannotPrint(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "queues: [{id: q, concurrency: 2, "+heldQueue+"/}]")
	d.MustCtl("stop", "q", "--all")
	d.Publish("q", testkit.Events(0, 4)...)

	fullDisk, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer fullDisk.Close()
	reader, closedPipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer closedPipe.Close()
	_ = reader.Close()
	// A child that another test has just forked may hold the read end until it starts its program.
	for err == nil {
		_, err = closedPipe.Write(make([]byte, 4096))
	}

	for name, stdout := range map[string]*os.File{"a full disk": fullDisk, "a closed pipe": closedPipe} {
		before := strings.Split(d.MustCtl("export", "q", "--json"), "\n")
		command := d.CtlCommand("pop", "q", "--all")
		pop := exec.CommandContext(t.Context(), command.Path, command.Args...)
		var stderr strings.Builder
		pop.Dir, pop.Env = command.Dir, append(os.Environ(), command.Env...)
		pop.Stdout, pop.Stderr = stdout, &stderr
		if err := pop.Run(); pop.ProcessState.ExitCode() != 1 || !strings.Contains(stderr.String(), before[0]+"\n") {
			t.Errorf("into %s: got %v and %q, want exit 1 and the record %s", name, err, &stderr, before[0])
		}
		if got, want := d.MustCtl("export", "q", "--json"), strings.Join(before[1:], "\n"); got != want {
			t.Errorf("into %s: the queue holds\n%s\nwant\n%s", name, got, want)
		}
	}
}
