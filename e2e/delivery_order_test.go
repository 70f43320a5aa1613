package e2e

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestARejectedVersionThatIsHeldNeverOverwritesALaterOne(t *testing.T) {
	const old, latest = `{"k":1,"v":"old"}`, `{"k":1,"v":"latest"}`
	var tries atomic.Int64
	var stored atomic.Value
	d, _ := startFailing(t, "format: elasticsearch, id_field: k, on_reject: hold", "",
		testkit.Bulk(func(item testkit.BulkItem) int {
			if item.Source == old && tries.Add(1) < 3 {
				return http.StatusBadRequest
			}
			stored.Store(item.Source)
			return http.StatusOK
		}))
	d.Publish("q", old, latest)
	d.MustCtl("drain")
	if got := stored.Load(); got != latest {
		t.Fatalf("the document ended as %s", got)
	}
}
