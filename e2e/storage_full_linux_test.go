package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestAFanOutThatMeetsAFullDiskStoresNothing(t *testing.T) {
	t.Parallel()
	disk, f := newTmpfs(t, "4M"), newFanOut(t, 2)
	d := testkit.Start(t, "queues:\n"+f.queues("path: "+disk.dir))
	f.publish(d, 5).Want(http.StatusNoContent)
	free := disk.hog()
	testkit.Eventually(t, "a refusal", func() bool { return f.publish(d, 5).Status != http.StatusNoContent })
	for range 5 {
		wantDiskFull(t, f.publish(d, 5))
	}
	free()
	testkit.Eventually(t, "intake to resume", func() bool { return f.publish(d, 5).Status == http.StatusNoContent })
	if sum := f.drain(d); sum != (fanOutTally{Acked: sum.Acked}) {
		t.Fatalf("%+v", sum)
	}
}

func TestAScriptThatMeetsAFullDiskPublishesToAllOrNone(t *testing.T) {
	t.Parallel()
	disk, roomy, full := newTmpfs(t, "4M"), testkit.NewSink(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: in}]
queues:
  - {id: roomy, url: %q, subscribe: {type: first}}
  - {id: full, url: %q, subscribe: {type: second}, path: %q}
`, roomy.URL, full.URL, disk.dir))
	script := subscribeScript(d, "in", `publish("first", [], data); publish("second", [], data)`)
	free := disk.hog()
	testkit.Eventually(t, "the full disk to be noticed", func() bool {
		status, _ := storageStatus(t, d, "full")
		return status.Disk == nil || status.Disk.Error != ""
	})
	d.Post("/publish/e", "1").Want(http.StatusNoContent)
	testkit.Eventually(t, "the script to be retried", func() bool {
		d.MustCtl("start", script) // It ends the back-off.
		status, _ := storageStatus(t, d, script)
		return status.Subqueues[0].RequestsFailed >= 3
	})
	if status, _ := storageStatus(t, d, "roomy"); status.Counters.Published != 0 {
		t.Fatalf("the queue that has room got %d copies", status.Counters.Published)
	}
	free()
	d.WaitCount(script, 0)
	d.MustCtl("drain")
	if len(roomy.Lines()) != 1 || len(full.Lines()) != 1 {
		t.Fatalf("the queues delivered %q and %q", roomy.Lines(), full.Lines())
	}
}

func TestDeadLettersThatFillTheDiskAreReplayed(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, disk *scratchDisk) {
		l := newLedger(t, 4000, 0)
		l.down.Store(true)
		expiring := fmt.Sprintf("queues: [{id: q, url: %q, retry: {min: 1ms, max: 1ms, max_age: 1ms}}]", l.url)
		d := testkit.Start(t, expiring, disk.dataDir())
		wantDiskFull(t, l.fill(d))
		d.WaitCount("q", 0)
		d.Reload(l.config(""))
		d.MustCtl("dead", "replay", "q", "--all") // The destination is still down.
		d.WaitCount("q", int(l.acks.Load()))
		l.wantExact(d)
		l.awaitIntake(d)
	})
}

// The backlog is in segments, or after a kill still in the journal.
func TestRejectionsDoNotPinADiskWithNoByteFree(t *testing.T) {
	for name, restart := range map[string]func(*testkit.Daemon){
		"stopped": (*testkit.Daemon).Restart, "killed": (*testkit.Daemon).Crash,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			size := testkit.Size(32, 256)
			disk, l := newExt4(t, fmt.Sprint(size, "M")), newLedger(t, testkit.Size(1000, 100), 100)
			l.down.Store(true)
			d := testkit.Start(t, l.config(""), disk.dataDir())
			for l.acks.Load()*int64(l.size) < int64(size)<<20/10 {
				l.publish(d, 100_000/l.size).Want(http.StatusAccepted)
			}
			restart(d)
			disk.hog()
			l.down.Store(false)
			d.WaitCount("q", 0)
			testkit.Eventually(t, "the space to return", func() bool { return disk.free() > int64(size)<<20/20 })
			d.Restart()
			if sum := l.wantExact(d); sum.Dead != sum.Acked/100 {
				t.Fatalf("%+v", sum)
			}
		})
	}
}

func TestADiskWithNoInodeFreeStillDelivers(t *testing.T) {
	t.Parallel()
	disk, l := newTmpfs(t, "16M,nr_inodes=40"), newLedger(t, 100, 49)
	l.down.Store(true)
	d := testkit.Start(t, l.config(""), disk.dataDir())
	l.publish(d, 500).Want(http.StatusAccepted)
	for _, stop := range []func(){d.Stop, d.Kill} {
		stop()
		var err error
		for err == nil {
			_, err = os.MkdirTemp(disk.dir, "hog")
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatal(err)
		}
		d.Start()
		d.WaitCount("q", 500)
	}
	if sum := l.wantExact(d); sum.Dead != 10 {
		t.Fatalf("%+v", sum)
	}
}

func TestALowerCapFreesAFullDisk(t *testing.T) {
	t.Parallel()
	disk, l := newTmpfs(t, "16M"), newLedger(t, 4000, 0)
	l.down.Store(true)
	d := testkit.Start(t, l.config("max_size: 1GiB, when_full: drop_oldest"), disk.dataDir())
	wantDiskFull(t, l.fill(d))
	status := d.MustCtl("status")
	if !strings.Contains(status, "the disk is full") || !strings.Contains(status, "max_size") {
		t.Errorf("the status names neither the full disk nor the cap that exceeds it:\n%s", status)
	}
	d.Reload(l.config("max_size: 1MiB, when_full: drop_oldest"))
	if status, _ := storageStatus(t, d, "q"); status.DiskBytes > 1<<20 || status.Counters.Dropped == 0 {
		t.Fatalf("the new cap has not been applied: %+v", status)
	}
	l.awaitIntake(d)
}

func TestEveryDiskFormatOpensOnAFullDisk(t *testing.T) {
	t.Parallel()
	for _, path := range fixtures(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			disk := newTmpfs(t, "32M")
			openFixture(t, path, disk.hog, disk.dataDir())
		})
	}
}

func TestAFrozenDiskTakesFewThreads(t *testing.T) {
	t.Parallel()
	disk, f := newExt4(t, "1G"), newFanOut(t, testkit.Size(300, 10_500))
	d := testkit.Start(t, "queues:\n"+f.queues(""), disk.dataDir())
	threads := func() int {
		tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", d.Pid()))
		storageOK(t, err)
		return len(tasks)
	}
	thaw := disk.freeze()
	answered := make(chan testkit.Response)
	go func() { answered <- f.publish(d, 1) }()
	testkit.Eventually(t, "the publish to wait for the disk", func() bool {
		status, _ := storageStatus(t, d, "s0")
		return status.DiskBytes > 0
	})
	frozen := threads()
	thaw()
	(<-answered).Want(http.StatusNoContent)
	if sum := f.drain(d); sum != (fanOutTally{Acked: 1}) || max(frozen, threads()) > 64 {
		t.Fatalf("%+v, with %d threads while frozen and %d afterwards", sum, frozen, threads())
	}
}
