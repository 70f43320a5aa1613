package worker

import "syscall"

// endWithWorker has the kernel kill a command whose worker is killed. It would otherwise run on past its claim.
func endWithWorker(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
