package ctl

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
)

// maxAddress is the longest path that a socket address holds on macOS. Linux takes 107.
const maxAddress = 103

// Listen opens the control socket at path, which may be longer than a socket
// address. No other user can connect to it at any moment. It replaces a socket
// that a dead process left, but never a live one or another kind of file.
// Close removes it.
func Listen(path string) (net.Listener, error) {
	l, err := listen(path)
	if err != nil {
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	return l, nil
}

func listen(path string) (net.Listener, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	socket, err := newSocket()
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }() // The listener has a descriptor of its own.
	fd := int(socket.Fd())
	if err := withAddress(path, func(address string) error {
		return syscall.Bind(fd, &syscall.SockaddrUnix{Name: address})
	}); err != nil {
		return nil, err
	}
	l := &listener{path: path}
	// A socket refuses everyone until it listens, so its mode is set in between.
	err = os.Chmod(path, 0o600)
	if err == nil {
		l.file, err = os.Lstat(path)
	}
	if err == nil {
		err = syscall.Listen(fd, syscall.SOMAXCONN)
	}
	if err == nil {
		l.Listener, err = net.FileListener(socket)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return l, nil
}

// newSocket returns a socket that no child process inherits.
func newSocket() (*os.File, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "control socket"), nil
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something that is not a socket is in the way; move it, or set control_socket to another path")
	}
	conn, err := dialSocket(context.Background(), path)
	switch {
	case err == nil:
		_ = conn.Close()
		return errors.New("a running process listens there; stop it, or set control_socket to another path")
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}

type listener struct {
	net.Listener
	path   string
	file   fs.FileInfo
	remove sync.Once
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.path} }

func (l *listener) Close() error {
	l.remove.Do(func() {
		// The path may be another daemon's by now.
		if now, err := os.Lstat(l.path); err == nil && os.SameFile(now, l.file) {
			_ = os.Remove(l.path) // Failing that, the next Listen replaces it.
		}
	})
	return l.Listener.Close()
}

func dialSocket(ctx context.Context, path string) (conn net.Conn, err error) {
	err = withAddress(path, func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// withAddress calls use with a name for path that fits in a socket address.
func withAddress(path string, use func(address string) error) error {
	if len(path) <= maxAddress {
		return use(path)
	}
	alias := aliasByLink
	if runtime.GOOS == "linux" {
		alias = aliasByDescriptor
	}
	dir, release, err := alias(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer release()
	address := filepath.Join(dir, filepath.Base(path))
	if len(address) > maxAddress {
		return errors.New("the socket's folder may have any length, but its file name is too long; keep that to 64 bytes")
	}
	return use(address)
}

// aliasByDescriptor writes nothing, so it works on a full or read-only disk.
func aliasByDescriptor(dir string) (alias string, release func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", f.Fd()), func() { _ = f.Close() }, nil
}

func aliasByLink(dir string) (alias string, release func(), err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", nil, err
	}
	// On macOS $TMPDIR alone takes half of an address.
	private, err := os.MkdirTemp("/tmp", "hub")
	if err != nil {
		return "", nil, err
	}
	alias, release = filepath.Join(private, "d"), func() { _ = os.RemoveAll(private) }
	if err := os.Symlink(dir, alias); err != nil {
		release()
		return "", nil, err
	}
	return alias, release, nil
}
