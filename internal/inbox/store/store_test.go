package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

func TestOldRecordsDoNotPinTheInbox(t *testing.T) {
	t.Parallel()
	const limit = 128 << 10
	f, body := newFixture(t, limit), noise(rand.New(rand.NewPCG(1, 1)), 700)
	var kept []uint64
	// Each file gets a record that stays, and six times max_size goes through.
	for n := range 1100 {
		f.must(f.put("a", body))
		if id := f.newest(); n%16 == 0 {
			kept = append(kept, id)
		} else {
			f.must(f.delete(id))
		}
	}
	f.restart()
	if got := f.ids(); !slices.Equal(got, kept) || f.Size() > limit {
		t.Errorf("got %v in %d bytes, want %v", got, f.Size(), kept)
	}
}

func TestALargeRecordWaitsForAllTheRoomThatCanBeMade(t *testing.T) {
	t.Parallel()
	const limit = 64 << 20
	f, random := newFixture(t, limit), rand.New(rand.NewPCG(1, 1))
	body := noise(random, 32<<10)
	var spent []uint64
	for n := range 400 {
		f.must(f.put("a", body))
		if n%8 != 0 {
			spent = append(spent, f.newest())
		}
	}
	f.must(f.delete(spent...))
	// Under the old max_size, the waste was not worth moving.
	large := noise(random, 4<<20)
	f.Configure(10<<20, 0)
	f.must(f.put("a", large))
}

func TestReadersSeeEveryRecordWhileOthersMoveAndGo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 256<<10)
	body := noise(rand.New(rand.NewPCG(1, 1)), 500)
	var kept atomic.Int64
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			sender := fmt.Sprint("w", w)
			for n := range 250 {
				err := errors.Join(f.put(sender, body), second(f.deleteAll(sender)))
				if n%10 == 0 && err == nil {
					err = f.put("kept", body)
					kept.Add(1)
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	defer writers.Wait()
	for least := int64(0); least < 100 && !t.Failed(); {
		least = kept.Load()
		if got := len(f.all(Query{Range: Range{Sender: "kept"}, Limit: 30})); int64(got) < least {
			t.Fatalf("a reader saw %d of %d records", got, least)
		}
	}
}

func TestScatteredDeletesLeaveTheCursorAndTheChangesShort(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1<<30)
	for range 1000 {
		f.must(f.put("a", nil))
	}
	for id := uint64(1); id < 1000; id += 2 {
		f.must(f.delete(id))
	}
	f.saveSnapshot()
	cursor, _ := f.records.Cursor()
	encoded, _ := cursor.AppendBinary(nil)
	if waiting, _ := queue.Waiting(f.changes); len(encoded) > 16 || waiting.Items > 2 {
		t.Errorf("the cursor has %d bytes, and the changes %d items", len(encoded), waiting.Items)
	}
	f.restart()
	if ids := f.ids(); len(ids) != 500 || ids[0] != 2 {
		t.Errorf("%d records are left, from %d", len(ids), ids[0])
	}
	_, err := f.deleteAll("")
	if waiting, _ := queue.Waiting(f.records); err != nil || waiting.Items > 0 {
		t.Errorf("deleting all leaves %d items in the log (%v)", waiting.Items, err)
	}
}

func TestDamageCostsOnlyItsRecord(t *testing.T) {
	t.Parallel()
	for _, indexed := range []bool{false, true} {
		f := newFixture(t, 1<<20)
		for _, body := range []string{"first", "second", "third"} {
			f.must(f.put("a", []byte(body)))
		}
		if indexed {
			f.saveSnapshot()
		}
		f.shut()
		files, _ := filepath.Glob(filepath.Join(f.dir, "logs", "inbox", "0*"))
		data, err := os.ReadFile(files[0])
		f.must(err)
		f.must(os.WriteFile(files[0], bytes.Replace(data, []byte("second"), []byte("sec0nd"), 1), 0o600))
		f.open()
		if ids := f.ids(); !slices.Equal(ids, []uint64{1, 3}) || f.Damaged() != 1 {
			t.Errorf("indexed=%v: got %v and %d damaged", indexed, ids, f.Damaged())
		}
		f.reclaimAll()
		f.restart()
		if ids := f.ids(); len(ids) != 2 || f.Damaged() != 0 {
			t.Errorf("indexed=%v: after a restart, got %v and %d damaged again", indexed, ids, f.Damaged())
		}
	}
}

func TestAPageIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1<<30)
	for _, size := range []int{pageBytes + 1, pageBytes / 2, pageBytes / 2, 1} {
		f.must(f.put("a", make([]byte, size)))
	}
	for after, want := range map[uint64]int{0: 1, 1: 2, 3: 1} {
		if page, err := f.Page(t.Context(), Query{Range: Range{After: after}}); len(page) != want {
			t.Errorf("after %d: %d records (%v), want %d", after, len(page), err, want)
		}
	}
}

func TestSendersThatShareAKeyStayApart(t *testing.T) {
	t.Parallel()
	var one, other string
	for seen, n := map[uint32]string{}, 0; one == ""; n++ {
		other = fmt.Sprint("s", n)
		one, seen[senderKey(other)] = seen[senderKey(other)], other
	}
	f := newFixture(t, 1<<20)
	for _, sender := range []string{one, one, other, one} {
		f.must(f.put(sender, nil))
	}
	if got := f.all(Query{Range: Range{Sender: other}, Limit: 1}); len(got) != 1 || got[0].Number != 3 {
		t.Errorf("listed %+v", got)
	}
	if got := f.all(Query{Visible: func(sender string) bool { return sender == other }, Limit: 1}); len(got) != 1 {
		t.Errorf("a hidden sender hides another, leaving %+v", got)
	}
	if n, err := f.deleteAll(one); n != 3 || !slices.Equal(f.ids(), []uint64{3}) {
		t.Errorf("deleted %d (%v), leaving %v", n, err, f.ids())
	}
}

func TestRecordsOfFormat1AreRead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1<<20)
	f.must(f.putMeta(&queue.Meta{Tags: []string{"shop", "/hooks/shop/a", "q=1"}}, []byte("original")))
	f.must(f.putMeta(&queue.Meta{Tags: []string{"shop", "/hooks/shop/a", "q=1", "1"}}, []byte("copy")))
	f.restart()
	got := f.all(Query{Range: Range{Sender: "shop"}})
	if len(got) != 1 || got[0].Number != 1 || string(got[0].Data) != "copy" {
		t.Fatalf("got %+v", got)
	}
	if m := got[0].Meta; m.Path != "/hooks/shop/a" || m.Query != "q=1" || m.Tags != nil || m.Verified {
		t.Errorf("got %+v", m)
	}
}

// A holder that was frozen while it compacted appends its copy whenever it wakes.
func TestALateCopyDoesNotBringARecordBack(t *testing.T) {
	t.Parallel()
	for _, snapshot := range []bool{false, true} {
		f := newFixture(t, 1<<20)
		f.must(errors.Join(f.put("a", nil), f.put("a", nil)))
		late := blockOf(f.all(Query{})[0].movable())
		f.must(f.delete(1))
		if snapshot {
			f.saveSnapshot()
		}
		f.must(second(f.records.Append([]*queue.Block{late}).Wait()))
		for range 2 {
			if ids := f.ids(); !slices.Equal(ids, []uint64{2}) {
				t.Errorf("snapshot=%v: got %v", snapshot, ids)
			}
			f.restart()
		}
	}
}

func TestRetainedRecordsGiveWayOldestFirst(t *testing.T) {
	t.Parallel()
	f, body := newFixture(t, 128<<10), noise(rand.New(rand.NewPCG(1, 1)), 700)
	f.retainFor(time.Hour)
	f.must(f.put("waiting", body))
	var last uint64
	for range 1000 {
		f.must(f.put("a", body))
		last = f.newest()
		f.must(f.delete(last))
	}
	f.reclaimAll()
	retained := f.retainedIDs()
	if len(retained) < 60 || retained[0] < last/2 || retained[len(retained)-1] != last {
		t.Errorf("of the records up to %d, %v are retained", last, retained)
	}
	f.must(f.put("large", noise(rand.New(rand.NewPCG(1, 1)), 100<<10)))
	if ids := f.ids(); len(ids) != 2 || ids[0] != 1 {
		t.Errorf("%v are waiting", ids)
	}
}

func TestRetainedRecordsExpire(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1<<20)
	f.retainFor(time.Hour)
	f.must(errors.Join(f.put("a", nil), f.delete(1)))
	f.holder.expire()
	f.restart()
	if got := f.all(Query{Range: Range{Retained: true}}); len(got) != 1 || time.Since(got[0].Deleted) > time.Minute {
		t.Fatalf("got %+v", got)
	}
	f.retainFor(time.Nanosecond)
	if ids := f.retainedIDs(); len(ids) > 0 {
		t.Errorf("%v are listed past their time", ids)
	}
	f.holder.expire()
	f.reclaimAll()
	if waiting, _ := queue.Waiting(f.records); waiting.Items > 0 {
		t.Errorf("the log still holds %d items", waiting.Items)
	}
}

func TestALowDiskGetsBackWhatWasDeleted(t *testing.T) {
	t.Parallel()
	f, body := newFixture(t, 1<<30), noise(rand.New(rand.NewPCG(1, 1)), 16<<10)
	f.retainFor(time.Hour)
	for id := uint64(1); id <= 400; id++ {
		f.must(f.put("a", body))
		if id%4 != 0 {
			f.must(f.delete(id))
		}
	}
	before := f.Size()
	f.diskLow.Store(true)
	f.reclaimAll()
	if ids := f.ids(); len(ids) != 100 || len(f.retainedIDs()) > 0 || f.Size() > before/2 {
		t.Errorf("%d records take %d bytes, after 400 took %d", len(ids), f.Size(), before)
	}
}
