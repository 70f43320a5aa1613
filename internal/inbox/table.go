package inbox

import "sort"

const tablePage = 1 << 14

// table is entries in the order of their ids. It grows a page at a time: one
// slice would need room for all of them twice whenever it grew.
type table struct {
	pages [][]entry
	n     int
}

func (t *table) at(i int) *entry { return &t.pages[i/tablePage][i%tablePage] }

// search returns where an id is, or would be.
func (t *table) search(id uint64) (int, bool) {
	i := sort.Search(t.n, func(i int) bool { return t.at(i).id >= id })
	return i, i < t.n && t.at(i).id == id
}

func (t *table) push(e entry) {
	if t.n == len(t.pages)*tablePage {
		t.pages = append(t.pages, make([]entry, tablePage))
	}
	*t.at(t.n) = e
	t.n++
}

func (t *table) insert(at int, e entry) {
	t.push(e)
	for i := t.n - 1; i > at; i-- {
		*t.at(i) = *t.at(i - 1)
	}
	*t.at(at) = e
}

// sweep takes the deleted entries out.
func (t *table) sweep() {
	kept := 0
	for i := range t.n {
		if e := *t.at(i); e.sender != 0 {
			*t.at(kept) = e
			kept++
		}
	}
	pages := min(len(t.pages), kept/tablePage+1)
	clear(t.pages[pages:])
	t.pages, t.n = t.pages[:pages], kept
}
