package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// trial is one round of one scenario on one program. It owns all that the round starts.
type trial struct {
	*options
	target target
	dir    string // temporary
	result result

	sink   *sink   // set by startSink
	daemon *daemon // set by startHubd, or by a load

	wrapper  []string // a command that the daemon is started through
	cleanups []func()
}

func (t *trial) perform(run func(*trial) error) (err error) {
	t.dir, err = os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(t.dir)
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
		if err == nil && t.daemon != nil {
			err = t.daemon.race
		}
	}()
	return run(t)
}

// cleanup has f run when the trial ends, before whatever was given earlier.
func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

// scaled multiplies an amount of work by -scale, leaving at least one.
func (t *trial) scaled(n int) int { return max(1, int(float64(n)*t.scale)) }

// figure adds a measurement to the row.
func (t *trial) figure(name string, value float64, unit string) {
	t.result.Figures = append(t.result.Figures, figure{name, value, unit})
}

// timed adds the time that f takes to the row.
func (t *trial) timed(name string, f func() error) error {
	began := time.Now()
	err := f()
	t.figure(name, millis(time.Since(began)), "ms")
	return err
}

// startSink starts the destination, expecting events numbered from 0 at each subscriber.
func (t *trial) startSink(subscribers, events int) (err error) {
	t.sink, err = newSink(subscribers, events)
	if err == nil {
		t.cleanup(t.sink.close)
	}
	return err
}

// startHubd runs hubd on YAML that lacks listen and data_dir.
func (t *trial) startHubd(config string) (err error) {
	t.daemon, err = t.launch(hubdTarget(t.hubd, config), 0)
	return err
}

// ctlCommand is hubctl, pointed at the daemon.
func (t *trial) ctlCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(t.hubctl, args...)
	cmd.Env = append(cmd.Environ(), "HUB_SOCKET="+filepath.Join(t.daemon.dir, "data", "hubd.sock"))
	return cmd
}

// ctl runs hubctl and returns its output.
func (t *trial) ctl(args ...string) (string, error) {
	p, err := complete(t.ctlCommand(args...))
	if err != nil {
		return "", err
	}
	return strings.TrimSpace(p.Stdout.String()), nil
}

// wantCount requires that exactly n items wait in a queue.
func (t *trial) wantCount(queue string, n int) error {
	got, err := t.ctl("count", queue, "--all")
	if err == nil && got != fmt.Sprint(n) {
		err = fmt.Errorf("%s holds %s items, want %d", queue, got, n)
	}
	return err
}

// complete runs cmd to its end, and requires success.
func complete(cmd *exec.Cmd) (*proc.Process, error) {
	p, err := proc.Start(cmd)
	if err != nil {
		return nil, err
	}
	if code := p.Wait(); code != 0 {
		return nil, fmt.Errorf("%s: exit %d: %s", cmd, code, proc.Tail(p.Stderr.String(), 300))
	}
	return p, nil
}

// finish waits for the sink, and then records the delivery of all its events since began.
func (t *trial) finish(began time.Time) {
	got := t.sink.await()
	t.record(t.sink.events, got.last.Sub(began))
	t.result.Lost, t.result.Dupes = got.wanted-got.unique, got.dupes
	t.result.Rate *= float64(got.unique) / float64(got.wanted)
}

// record ends the daemon, if there is one, and fills in the row for events handled in elapsed.
func (t *trial) record(events int, elapsed time.Duration) {
	if elapsed > 0 {
		t.result.Rate = float64(events) / elapsed.Seconds()
	}
	if t.daemon != nil {
		t.daemon.stop(os.Kill)
		t.result.CPUPerMillion = t.daemon.cpu.Seconds() / float64(events) * 1e6
		t.result.PeakMiB = mebibytes(t.daemon.peak)
	}
}
