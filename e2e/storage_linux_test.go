package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func wantDiskFull(t *testing.T, r testkit.Response) {
	t.Helper()
	r.Want(http.StatusServiceUnavailable, "the disk is full")
	if r.Header.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
}

func onSmallDisks(t *testing.T, test func(*testing.T, *scratchDisk)) {
	t.Parallel()
	for name, mount := range map[string]func(*testing.T, string) *scratchDisk{"tmpfs": newTmpfs, "ext4": newExt4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, mount(t, "16M"))
		})
	}
}

// Every segment holds events that the destination rejects, so none can go before there is room for dead letters.
func TestADiskThatWeFilledDrains(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, disk *scratchDisk) {
		l := newLedger(t, 4000, 49) // An odd step, so that both subqueues get some.
		l.down.Store(true)
		d := testkit.Start(t, l.config("concurrency: 2"), disk.dataDir())
		wantDiskFull(t, l.fill(d))
		_, waiting := storageStatus(t, d, "q")
		d.Crash()
		d.WaitCount("q", int(waiting))
		wantDiskFull(t, l.fill(d))

		l.down.Store(false)
		d.WaitCount("q", 0)
		l.awaitIntake(d)
		if sum := l.wantExact(d); sum.Dead == 0 {
			t.Fatalf("%+v", sum)
		}
	})
}

func TestADiskThatAnotherProgramFilled(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, disk *scratchDisk) {
		l := newLedger(t, 1000, 49)
		l.down.Store(true)
		d := testkit.Start(t, l.config("concurrency: 2")+fmt.Sprintf("  - {id: junk, url: %q}\n", l.url), disk.dataDir())
		d.Publish("junk", testkit.Events(0, 5)...)
		l.publish(d, 500).Want(http.StatusAccepted)
		free := disk.hog()
		wantDiskFull(t, l.fill(d))

		d.MustCtl("stop", "junk")
		d.Restart()
		if status := d.MustCtl("status", "junk"); !strings.Contains(status, "state: stopped") {
			t.Fatalf("after a restart on a full disk:\n%s", status)
		}
		if popped := d.MustCtl("pop", "junk"); popped != testkit.Events(0, 1)[0] {
			t.Fatalf("popped %s", popped)
		}

		// What can be delivered is, although the rejected events have nowhere to go.
		l.down.Store(false)
		testkit.Eventually(t, "all but the rejected events to be delivered", func() bool {
			_, waiting := storageStatus(t, d, "q")
			return waiting <= uint64(l.next.Load()/49)
		})
		d.MustCtl("clear", "junk")
		d.Crash()
		d.WaitCount("junk", 0)

		free()
		l.awaitIntake(d)
		if sum := l.drain(d); sum.Lost > 0 || sum.Dead < 10 {
			t.Fatalf("%+v", sum)
		}
	})
}

func TestClearingAQueueFreesAFullDisk(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 4000, 0)
	l.down.Store(true)
	d := testkit.Start(t, l.config(""), newTmpfs(t, "2M").dataDir())
	testkit.Eventually(t, "a full disk to fail /readyz", func() bool { // The journal gives some room back at first.
		wantDiskFull(t, l.fill(d))
		return d.Get("/readyz").Status == http.StatusServiceUnavailable
	})
	d.MustCtl("stop", "q")
	d.MustCtl("clear", "q")
	testkit.EventuallyEqual(t, "/readyz", http.StatusOK, func() int { return d.Get("/readyz").Status })
	l.publish(d, 100).Want(http.StatusAccepted)
	d.WaitCount("q", 100)
}

func TestAnUnwritableFolderIsRefused(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 100, 0)
	l.down.Store(true)
	d := testkit.NewDaemon(t, l.config("path: spool"))
	spool := filepath.Join(d.Dir, "spool")
	storageOK(t, os.MkdirAll(filepath.Join(spool, "q"), 0o700))
	if os.Geteuid() == 0 { // Root may write anywhere.
		const nobody = 65534
		binary, err := os.ReadFile(testkit.Bin(t, "hubd")) // The original may lie under root's home.
		storageOK(t, err)
		storageOK(t, os.Chmod(d.WriteFile("hubd", string(binary)), 0o755))
		testkit.WithWrapper(testkit.Need(t, "setpriv"), fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody),
			"--clear-groups", "--pdeathsig=keep", "sh", "-c", `exec ./hubd "$@"`)(d)
		storageOK(t, filepath.WalkDir(d.Dir, func(path string, _ fs.DirEntry, _ error) error {
			return os.Chown(path, nobody, nobody)
		}))
	}
	for _, dir := range []string{spool, filepath.Join(spool, "q")} {
		storageOK(t, os.Chmod(dir, 0o500))
		wantNoStart(t, d, dir, "permission denied")
		storageOK(t, os.Chmod(dir, 0o700))
	}

	d.Start()
	storageOK(t, os.Chmod(filepath.Join(spool, "q"), 0o500))
	// The journal takes events until it finds that it cannot pass them on, and keeps those.
	testkit.Eventually(t, "a refusal", func() bool { return l.publish(d, 5000).Status != http.StatusAccepted })
	l.publish(d, 1).Want(http.StatusServiceUnavailable, "permission denied")
	storageOK(t, os.Chmod(filepath.Join(spool, "q"), 0o700))
	l.awaitIntake(d)
	l.wantExact(d)
}

func TestDescriptorsDoNotGrowWithTheBacklog(t *testing.T) {
	t.Parallel()
	for _, size := range []int{200, 2 << 20} {
		l := newLedger(t, size, 0)
		l.down.Store(true)
		d := testkit.Start(t, l.config("concurrency: 2"))
		queues := filepath.Join(d.DataDir, "queues")
		held := func() (n int) {
			links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.Pid()))
			for _, link := range links {
				if target, _ := os.Readlink(link); strings.Contains(target, queues+"/") {
					n++
				}
			}
			return n
		}
		// A subqueue has open only what it is reading or copying at the moment.
		for range testkit.Size(4, 200) {
			l.publish(d, max(2, 400_000/size)).Want(http.StatusAccepted)
			if held() > 8 {
				t.Fatalf("%d descriptors with %d events of %d bytes", held(), l.acks.Load(), size)
			}
		}
		testkit.EventuallyEqual(t, "the descriptors of an idle backlog", 0, held)
		l.wantExact(d)
		testkit.Eventually(t, "the disk to be given back", func() bool { return len(storedSegments(t, d, "*")) == 0 })
	}
}
