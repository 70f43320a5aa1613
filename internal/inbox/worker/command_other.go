//go:build !linux

package worker

import "syscall"

// endWithWorker does nothing, as only Linux can tie a process to its parent.
func endWithWorker(*syscall.SysProcAttr) {}
