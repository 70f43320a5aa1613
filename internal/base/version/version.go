// Package version names the build.
package version

import "runtime/debug"

// version is set by a release build:
//
//	-ldflags "-X github.com/bulkhub/bulkhub/internal/base/version.version=v1.2.3"
var version string

// String returns the release's version, else the one that the Go tool derived
// from the module or its commit, else "devel".
func String() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
