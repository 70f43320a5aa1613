package inbox

import "testing"

func TestTableKeepsItsOrderAcrossPages(t *testing.T) {
	var tab table
	const n = 3*tablePage + 5
	for id := uint64(2); id <= n; id++ {
		tab.push(entry{id: id, sender: uint32(id % 2)})
	}
	tab.insert(0, entry{id: 1, sender: 1})
	tab.sweep()
	tab.push(entry{id: n + 2, sender: 1})
	for id := uint64(1); id <= n+2; id++ {
		if i, found := tab.search(id); found != (id%2 == 1) || i != int(id/2) {
			t.Fatalf("id %d is at %d (found: %v)", id, i, found)
		}
	}
	if len(tab.pages) != 2 {
		t.Errorf("%d entries take %d pages", tab.n, len(tab.pages))
	}
}
