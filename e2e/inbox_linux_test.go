package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestInboxOnAFullDisk(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n", newTmpfs(t, "2M").dataDir())
	post := func(size int) testkit.Response {
		body := make([]byte, size)
		_, _ = rand.Read(body) // It never fails.
		return d.Post("/hooks/shop", string(body))
	}
	stored := 0
	for _, size := range []int{50_000, 1000} {
		r := post(size)
		for ; r.Status == 200; r = post(size) {
			stored++
		}
		if strings.Contains(r.Want(503).Body, d.DataDir) {
			t.Errorf("a stranger is told a path: %s", r.Body)
		}
	}
	d.Admin(http.MethodDelete, "/api/inbox/2", "").Want(204)
	d.Crash()
	wantInbox(t, d, "limit=2", "[1 3]")
	if got, want := d.MustCtl("inbox", "delete", "--all"), fmt.Sprintf("Deleted %d records", stored-1); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	testkit.Eventually(t, "room", func() bool { return post(50_000).Status == 200 })
	d.Crash()
	if records := inboxPage(d, ""); len(records) != 1 || records[0].ID <= uint64(stored) {
		t.Errorf("%d records are left after %d", len(records), stored)
	}
}

func TestScatteredDeletesOnAFullDiskLastAndFreeSpace(t *testing.T) {
	t.Parallel()
	records := testkit.Size(1000, 10_000)
	disk := newTmpfs(t, "96M")
	d := testkit.Start(t, "inbox:\n", disk.dataDir())
	body := make([]byte, 16<<20/records)
	_, _ = rand.Read(body) // It never fails.
	fillInbox(t, d, records, func(int) string { return string(body) })
	d.Restart()
	disk.hog()
	for id := 2; id <= records; id += 2 {
		d.Admin(http.MethodDelete, fmt.Sprint("/api/inbox/", id), "").Want(204)
	}
	testkit.Eventually(t, "most of the deleted records' 8 MiB to be free", func() bool {
		var space syscall.Statfs_t
		return syscall.Statfs(disk.dir, &space) == nil && int64(space.Bavail)*space.Bsize > 6<<20
	})
	d.Crash()
	wantInbox(t, d, "limit=3", "[1 3 5]")
	d.Admin(http.MethodGet, "/api/inbox/summary?sender=shop", "").Want(200, fmt.Sprintf(`"records":%d,`, records/2))
}
