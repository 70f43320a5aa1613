package disk

import (
	"testing"
	"time"
)

func TestADiskIsSlowOnlyWhileNoLargeGroupIsFast(t *testing.T) {
	const large, quick, lengthy = 1 << 20, time.Millisecond, 10 * time.Millisecond
	var m diskMeter
	for i := range 10 * slowGroups {
		took := lengthy
		if i%10 == 0 {
			took = quick
		}
		if m.isSlow(large, took) || m.isSlow(pageSize, lengthy) {
			t.Fatalf("slow at group %d, although every tenth is fast", i)
		}
	}
	for range slowGroups {
		m.isSlow(large, lengthy)
	}
	if !m.isSlow(pageSize, time.Microsecond) {
		t.Fatal("not slow after a run of slow groups")
	}
	if m.isSlow(large, quick) {
		t.Fatal("still slow after a fast group")
	}
}
