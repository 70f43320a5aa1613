package script

import (
	"fmt"
	"os"
	"syscall"
)

// executable names the running binary, even after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// confine has the kernel back up the guard where it will: the child is the first
// to go when memory runs out, and a vast allocation fails outright.
func confine() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)

	statm, _ := os.ReadFile("/proc/self/statm")
	var pages uint64
	if _, err := fmt.Sscan(string(statm), &pages); err == nil {
		// Go and the C library reserve far more address space than they use.
		size := pages*uint64(os.Getpagesize()) + 2<<30
		_ = syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: size, Max: size})
	}
}
