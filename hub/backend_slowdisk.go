//go:build slowdisk

package hub

import "github.com/bulkhub/bulkhub/bench/slowdisk"

func init() { fileSystem = new(slowdisk.FS) }
