package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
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
		if r.Want(503); strings.Contains(r.Body, d.DataDir) {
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
