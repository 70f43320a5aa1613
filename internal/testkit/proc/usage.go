package proc

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has taken from the machine.
type Usage struct {
	CPU          time.Duration // user and system
	RSS, PeakRSS int64         // bytes
	Descriptors  int
}

// Usage measures the process. Once it has ended only CPU is known,
// and on a system without /proc nothing is known until then.
func (p *Process) Usage() Usage {
	if p.Exited() {
		// The peak that comes with the exit status is no use: it includes our own memory at the fork.
		return Usage{CPU: p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()}
	}
	live, err := procfs.NewProc(p.Pid())
	if err != nil {
		return Usage{}
	}
	stat, _ := live.Stat()
	status, _ := live.NewStatus()
	descriptors, _ := live.FileDescriptorsLen()
	return Usage{
		CPU: time.Duration(stat.CPUTime() * float64(time.Second)),
		RSS: int64(status.VmRSS), PeakRSS: int64(status.VmHWM), Descriptors: descriptors,
	}
}
