package script

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func TestConcurrentScriptsShareFewChildren(t *testing.T) {
	p := testPool(t, roomy)
	var wg sync.WaitGroup
	for i := range 12 {
		s := compile(t, p, `publish("t", [], data + `+strconv.Itoa(i)+`)`)
		wg.Go(func() {
			for j := range 20 {
				wantData(t, runAll(t, s, strconv.Itoa(j))[0], strconv.Itoa(i+j))
			}
		})
	}
	wg.Wait()
	if len(p.idle) > maxChildren {
		t.Errorf("%d children", len(p.idle))
	}
}

func TestRunawaysLeaveRoom(t *testing.T) {
	p := testPool(t, roomy)
	good := compile(t, p, `publish("t", [], data)`)
	check := func(runaways []*Script) {
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer cancel()
		for _, s := range runaways {
			wg.Go(func() {
				if outputs, err := s.Run(ctx, nil, inputs("1")); !errors.Is(err, context.Canceled) || outputs != nil {
					t.Errorf("a cancelled Run gave %q and %v", outputs, err)
				}
			})
		}
		eventually(t, "the runaways run", func() bool { return len(p.slots) >= maxChildren/2 })
		wantData(t, runAll(t, good, "1")[0], "1")
	}

	one := compile(t, p, `for (;;);`)
	check([]*Script{one, one, one, one, one, one})

	var known []*Script
	for range 6 {
		s := compile(t, p, `for (;;);`)
		s.lastSlow.Store(new(time.Now()))
		known = append(known, s)
	}
	check(known)
}

func TestRunawayIsRememberedAsSlow(t *testing.T) {
	p := testPool(t, roomy)
	s := compile(t, p, `for (;;);`)
	p.limits.Time = 50 * time.Millisecond
	runAll(t, s, "1")
	if s.lastSlow.Load() == nil {
		t.Error("it is not")
	}
}

func TestOutsideSignalsCostNoEvent(t *testing.T) {
	p := testPool(t, roomy)
	s := compile(t, p, `publish("t", [], data)`)
	for signal, survives := range map[syscall.Signal]bool{syscall.SIGTERM: true, syscall.SIGKILL: false} {
		child := p.idle[0]
		if err := child.cmd.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		wantData(t, runAll(t, s, "1")[0], "1")
		if (p.idle[0] == child) != survives {
			t.Errorf("%v: want survival to be %v", signal, survives)
		}
	}
}

func TestIdleChildEnds(t *testing.T) {
	p := testPool(t, roomy)
	s := compile(t, p, `publish("t", [], data)`)
	pid := p.idle[0].cmd.Process.Pid
	p.idleTime = time.Millisecond
	runAll(t, s, "1")
	eventually(t, "the child is gone", func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) })
	wantData(t, runAll(t, s, "2")[0], "2")
}

// The children inherit one end of a pipe, which closes when the last has ended.
func TestChildrenEndWithParent(t *testing.T) {
	const parentEnv, witnessFD = "BULKHUB_TEST_SCRIPT_PARENT", 9
	if os.Getenv(parentEnv) != "" {
		_, errIdle := startProcess(t.Context())
		busy, err := startProcess(t.Context())
		if err != nil || errIdle != nil {
			t.Fatal(err, errIdle)
		}
		if err := busy.enc.Encode(request{Limits: roomy, Source: `() => { for (;;); }`, Events: inputs("1")}); err != nil {
			t.Fatal(err)
		}
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer closeAll(r)
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), parentEnv+"=1")
	parent.ExtraFiles = append(make([]*os.File, witnessFD-3), w)
	out, err := parent.CombinedOutput()
	closeAll(w)
	if err == nil || parent.ProcessState.Exited() {
		t.Fatalf("the parent was not killed: %v: %s", err, out)
	}
	_ = r.SetReadDeadline(time.Now().Add(roomy.Time / 2))
	if _, err := io.ReadAll(r); err != nil {
		t.Fatalf("a child outlived its parent: %v", err)
	}
}
