package ctl

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func deepDir(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), strings.Repeat("a", 120), strings.Repeat("b", 120))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}

func mustListen(t *testing.T, path string) net.Listener {
	t.Helper()
	l, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func mustDial(t *testing.T, path string) {
	t.Helper()
	conn, err := dialSocket(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func TestListen(t *testing.T) {
	for name, dir := range map[string]string{"short": testkit.TempDir(t), "long": deepDir(t)} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(dir, "hubd.sock")
			l := mustListen(t, path)
			if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
				t.Fatalf("the socket is %v (%v), want mode 0600", info, err)
			}
			_, err := Listen(path)
			wantError(t, err, "a running process listens there")
			mustDial(t, path)

			_ = l.(*listener).Listener.Close() // What a killed process leaves.
			_ = mustListen(t, path).Close()
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Fatalf("Close left %v", left)
			}
		})
	}
}

func TestListenLeavesOtherFilesAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Listen(path)
	wantError(t, err, "not a socket")
	if kept, _ := os.ReadFile(path); string(kept) != "mine" {
		t.Fatalf("the file now holds %q", kept)
	}
}

func TestCloseSparesASuccessor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hubd.sock")
	old := mustListen(t, path)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	mustListen(t, path)
	_ = old.Close()
	mustDial(t, path)
}

func TestAnOverlongFileNameIsExplained(t *testing.T) {
	_, err := Listen(filepath.Join(t.TempDir(), strings.Repeat("s", 110)))
	wantError(t, err, "file name is too long")
}

// This is how systems without /proc reach a long path.
func TestAliasByLink(t *testing.T) {
	dir := deepDir(t)
	alias, release, err := aliasByLink(dir)
	if err != nil {
		t.Fatal(err)
	}
	mustListen(t, filepath.Join(alias, "hubd.sock"))
	release()
	if _, err := os.Lstat(filepath.Dir(alias)); err == nil {
		t.Errorf("%s is still there", alias)
	}
	mustDial(t, filepath.Join(dir, "hubd.sock"))
}
