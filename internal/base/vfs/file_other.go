//go:build !linux

package vfs

// Zero implements File.
func (f osFile) Zero(offset, length int64) error { return WriteZeros(f, offset, length) }
