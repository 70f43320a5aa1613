//go:build !linux

package script

import "os"

func executable() (string, error) { return os.Executable() }

// confine does nothing here: the guard alone bounds memory.
func confine() {}
