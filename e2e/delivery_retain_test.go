package e2e

import (
	"net/http"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// The retained copy of a batch this large is made before its reply is known.
func TestALargeBatchRetainsJustWhatWasDelivered(t *testing.T) {
	const bulk = "format: elasticsearch, index: logs, max_items: 2000, retain: 1h"
	o := operate(t, "id: whole, "+bulk, "id: part, "+bulk)
	events := noisyEvents(0, 1500)
	o.sink.Respond(testkit.Bulk(nil))
	o.Publish("whole", events...)
	o.MustCtl("drain", "whole")
	o.sink.Respond(testkit.Bulk(func(item testkit.BulkItem) int {
		if item.Source == events[7] {
			return http.StatusBadRequest
		}
		return http.StatusCreated
	}))
	o.Publish("part", events...)
	o.MustCtl("drain", "part")
	o.Crash()

	o.prints("count whole --delivered", "1500")
	o.prints("count part --delivered", "1499")
	o.prints("count part --delivered --where n==7", "0")
	if kept := o.items("export whole --delivered --where n==7")[0]; !kept.Delivered.After(kept.Time) {
		t.Fatalf("the retained item is %+v", kept)
	}
}
