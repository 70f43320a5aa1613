package main

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// daemon is a launched program, with its use of the machine added up over restarts.
type daemon struct {
	*proc.Process // nil while it is stopped

	dir, addr string
	path      string // where it takes the standard load
	argv      []string
	cpu       time.Duration
	peak      int64 // bytes
	race      error // from a build with -race, as in tests
}

// launch starts a program in a folder of its own, to send to that many of the sink's subscribers.
// It is killed when the trial ends.
func (t *trial) launch(target target, subscribers int) (d *daemon, err error) {
	d = &daemon{}
	d.dir, err = os.MkdirTemp(t.dir, "")
	if err != nil {
		return nil, err
	}
	d.addr, err = proc.FreeAddr()
	if err != nil {
		return nil, err
	}
	s := site{dir: d.dir, listen: d.addr}
	for n := range subscribers {
		s.destinations = append(s.destinations, t.sink.url(n))
	}
	d.argv, d.path, err = target.configure(s)
	if err != nil {
		return nil, err
	}
	d.argv = slices.Concat(t.wrapper, d.argv)
	t.cleanup(func() { d.stop(os.Kill) })
	return d, d.start()
}

// start returns once the program answers a request. An open port is not enough,
// because a program may bind it before it has read its backlog.
func (d *daemon) start() (err error) {
	cmd := exec.Command(d.argv[0], d.argv[1:]...)
	cmd.Env = append(cmd.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	d.Process, err = proc.Start(cmd)
	if err != nil {
		return err
	}
	return d.Await(func() bool {
		probe := connection{addr: d.addr}
		defer probe.close()
		_, err := probe.exchange([]byte("GET /healthz HTTP/1.1\r\nHost: " + d.addr + "\r\n\r\n"))
		return err == nil
	})
}

func (d *daemon) stop(sig os.Signal) {
	if d.Process == nil {
		return
	}
	d.peak = max(d.peak, d.Usage().PeakRSS)
	d.Stop(sig)
	d.cpu += d.Usage().CPU
	d.race = cmp.Or(d.race, d.Race())
	d.Process = nil
}

// diskUse is the size of all files in the daemon's folder.
func (d *daemon) diskUse() (size int64) {
	_ = filepath.WalkDir(d.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
