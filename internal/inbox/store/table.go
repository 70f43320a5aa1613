package store

import (
	"iter"
	"slices"
	"sort"
)

// pageEntries bounds what an insert or a removal has to shift.
const pageEntries = 512

// entry is what the index knows of a record.
type entry struct {
	id uint64
	// time is in Unix milliseconds: the end of a waiting record's last claim, or when a retained one was deleted.
	time   int64
	sender uint32 // the senderKey
	size   uint32 // on disk
}

// table is entries in the order of their ids. Entries mostly arrive in that
// order and so fill its pages, where a B-tree would leave half of each node empty.
type table struct {
	pages [][]entry // none is empty
	count int
}

// search returns where an id is, or where it would be inserted. page is len(t.pages) for an id after all others.
func (t *table) search(id uint64) (page, at int, found bool) {
	page = sort.Search(len(t.pages), func(i int) bool { return t.pages[i][len(t.pages[i])-1].id >= id })
	if page == len(t.pages) {
		return page, 0, false
	}
	entries := t.pages[page]
	at = sort.Search(len(entries), func(i int) bool { return entries[i].id >= id })
	return page, at, entries[at].id == id
}

// get returns an entry, which is valid until the table changes, or nil.
func (t *table) get(id uint64) *entry {
	page, at, found := t.search(id)
	if !found {
		return nil
	}
	return &t.pages[page][at]
}

// put adds an entry, or replaces the one with its id.
func (t *table) put(e entry) {
	page, at, found := t.search(e.id)
	switch {
	case found:
		t.pages[page][at] = e
		return
	case page < len(t.pages):
		t.insert(page, at, e)
	case page > 0 && len(t.pages[page-1]) < pageEntries:
		t.pages[page-1] = append(t.pages[page-1], e)
	default:
		t.pages = append(t.pages, append(make([]entry, 0, pageEntries), e))
	}
	t.count++
}

func (t *table) insert(page, at int, e entry) {
	entries := slices.Insert(t.pages[page], at, e)
	t.pages[page] = entries
	if len(entries) > pageEntries {
		half := len(entries) / 2
		t.pages = slices.Replace(t.pages, page, page+1, slices.Clone(entries[:half]), slices.Clone(entries[half:]))
	}
}

// remove takes an entry out, and reports whether it was there.
func (t *table) remove(id uint64) (entry, bool) {
	page, at, found := t.search(id)
	if !found {
		return entry{}, false
	}
	removed := t.pages[page][at]
	entries := slices.Delete(t.pages[page], at, at+1)
	switch {
	case len(entries) == 0:
		t.pages = slices.Delete(t.pages, page, page+1)
	case len(entries) < cap(entries)/4:
		t.pages[page] = slices.Clone(entries)
	default:
		t.pages[page] = entries
	}
	t.count--
	return removed, true
}

// from yields the entries in rising order, from an id on.
func (t *table) from(id uint64) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		page, at, _ := t.search(id)
		for _, entries := range t.pages[page:] {
			for _, e := range entries[at:] {
				if !yield(e) {
					return
				}
			}
			at = 0
		}
	}
}

// below yields the entries with a lower id, in falling order.
func (t *table) below(id uint64) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		page, _, _ := t.search(id)
		for _, entries := range slices.Backward(t.pages[:min(page+1, len(t.pages))]) {
			for _, e := range slices.Backward(entries) {
				if e.id < id && !yield(e) {
					return
				}
			}
		}
	}
}
