package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
)

// fixture is a store on a real disk, whose journal can be made to fail.
type fixture struct {
	*store
	t           *testing.T
	dir         string
	limit       int64
	backend     *disk.Backend
	keeper      *keeper
	journalFull atomic.Bool
}

type spyBackend struct {
	queue.Backend
	f *fixture
}

func (b spyBackend) OpenLog(o queue.LogOptions) (queue.Log, error) {
	log, err := b.Backend.OpenLog(o)
	if o.Name == journalName {
		log = fullLog{log, &b.f.journalFull}
	}
	return log, err
}

func (b spyBackend) Compete(name string, start func() (queue.Holder, error)) (func(), error) {
	return b.Backend.Compete(name, func() (queue.Holder, error) {
		h, err := start()
		b.f.keeper, _ = h.(*keeper)
		return h, err
	})
}

type fullLog struct {
	queue.Log
	full *atomic.Bool
}

func (l fullLog) Append(blocks []*queue.Block) queue.Commit {
	if l.full.Load() {
		return l
	}
	return l.Log.Append(blocks)
}

func (fullLog) Wait() (queue.Mark, error) { return queue.Mark{}, errors.New("the disk is full") }

func newFixture(t *testing.T, maxSize int64) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), limit: maxSize}
	f.open()
	t.Cleanup(f.shut)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open() {
	var err error
	logger := slog.New(slog.DiscardHandler)
	f.backend, err = disk.Open(disk.Options{Dir: f.dir, NoSync: true, Logger: logger})
	f.must(err)
	f.store, err = openStore(spyBackend{f.backend, f}, f.limit, logger)
	f.must(err)
}

func (f *fixture) shut() { f.must(errors.Join(f.close(), f.backend.Close())) }

func (f *fixture) restart() {
	f.shut()
	f.open()
}

func (f *fixture) put(sender string, body []byte) error {
	meta := &queue.Meta{Tags: []string{sender, "/hooks/" + sender, ""}, Method: http.MethodPost}
	return f.add(context.Background(), record{queue.Item{Meta: meta, Data: body}}, func() error { return nil })
}

func (f *fixture) storeIndex() {
	f.must(f.keeper.with(func(*index) { f.keeper.unsaved.Items = saveAfterItems }))
	f.must(second(f.keeper.tidy(context.Background())))
}

// all pages through what q selects.
func (f *fixture) all(q query) (records []record) {
	for {
		page, err := f.page(context.Background(), q)
		if f.must(err); len(page) == 0 {
			return records
		}
		if records = append(records, page...); q.Newest {
			q.Before = page[len(page)-1].number()
		} else {
			q.After = page[len(page)-1].number()
		}
	}
}

func (f *fixture) ids() (ids []uint64) {
	for _, r := range f.all(query{Limit: 100}) {
		ids = append(ids, r.number())
	}
	return ids
}

func (f *fixture) newest() uint64 {
	page, err := f.page(context.Background(), query{Newest: true, Limit: 1})
	f.must(err)
	return page[0].number()
}

func second[T any](_ T, err error) error { return err }

func noise(rnd *rand.Rand, n int) []byte {
	body := make([]byte, n)
	for i := range body {
		body[i] = byte(rnd.Uint32())
	}
	return body
}

func TestStoreAgreesWithAModel(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			var (
				f, ctx   = newFixture(t, 64<<10), t.Context()
				rnd      = rand.New(rand.NewPCG(seed, 0))
				model    = map[uint64]string{} // the sender's one letter, then the body
				last     uint64
				sawMoves bool
			)
			for range 1500 {
				ids, sender := slices.Sorted(maps.Keys(model)), string("aaab"[rnd.IntN(4)])
				switch roll := rnd.IntN(100); {
				case roll < 48:
					body := noise(rnd, rnd.IntN(1200))
					if err := f.put(sender, body); !fault.Is(err, fault.QueueFull) {
						f.must(err)
						id := f.newest()
						if id <= last {
							t.Fatalf("id %d follows %d", id, last)
						}
						model[id], last = sender+string(body), id
					}
				case roll < 88 && len(ids) > 0:
					id := ids[rnd.IntN(len(ids))]
					f.journalFull.Store(rnd.IntN(8) == 0)
					_, err := f.delete(ctx, id)
					f.must(err)
					f.journalFull.Store(false)
					delete(model, id)
				case roll < 91:
					f.must(second(f.keeper.tidy(ctx)))
				case roll < 92:
					f.storeIndex()
				case roll < 94:
					f.restart()
				default:
					q := query{Sender: []string{"", "a", "b"}[rnd.IntN(3)], Limit: 1 + rnd.IntN(40), Newest: rnd.IntN(2) == 0}
					var got, want []string
					for _, r := range f.all(q) {
						got, sawMoves = append(got, fmt.Sprint(r.number(), r.sender(), string(r.Data))), sawMoves || r.tag(tagID) != ""
					}
					for _, id := range ids {
						if q.Sender == "" || q.Sender == model[id][:1] {
							want = append(want, fmt.Sprint(id, model[id]))
						}
					}
					if q.Newest {
						slices.Reverse(want)
					}
					if n, err := f.count(ctx, q.Sender); !slices.Equal(got, want) || n != uint64(len(want)) || f.damaged.Load() > 0 {
						t.Fatalf("%+v gave %d records, a count of %d (%v) and %d damaged; want the model's %d", q, len(got), n, err, f.damaged.Load(), len(want))
					}
				}
			}
			if !sawMoves {
				t.Error("no record was moved, so that went untested")
			}
		})
	}
}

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
			_, err := f.delete(t.Context(), id)
			f.must(err)
		}
	}
	f.restart()
	if got := f.ids(); !slices.Equal(got, kept) || f.log.Size() > limit {
		t.Errorf("got %v in %d bytes, want %v", got, f.log.Size(), kept)
	}
}

func TestALargeRecordWaitsForAllTheRoomThatCanBeMade(t *testing.T) {
	t.Parallel()
	const limit = 64 << 20
	f, random := newFixture(t, limit), rand.New(rand.NewPCG(1, 1))
	body := noise(random, 32<<10)
	var spent []uint64
	for n := range 400 {
		if f.must(f.put("a", body)); n%8 != 0 {
			spent = append(spent, f.newest())
		}
	}
	_, err := f.delete(t.Context(), spent...)
	f.must(err)
	// Under the old max_size, the waste was not worth moving.
	large := noise(random, 4<<20)
	f.setMaxSize(10 << 20)
	f.must(f.put("a", large))
}

func TestReadersSeeEveryRecordWhileOthersMoveAndGo(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t, 256<<10), t.Context()
	body := noise(rand.New(rand.NewPCG(1, 1)), 500)
	var kept atomic.Int64
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			sender := fmt.Sprint("w", w)
			for n := range 250 {
				err := f.put(sender, body)
				if _, failure := f.deleteAll(ctx, sender); n%10 == 0 && err == nil && failure == nil {
					err = f.put("kept", body)
					kept.Add(1)
				} else if failure != nil {
					err = failure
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
		if got := len(f.all(query{Sender: "kept", Limit: 30})); int64(got) < least {
			t.Fatalf("a reader saw %d of %d records", got, least)
		}
	}
}

func TestScatteredDeletesLeaveTheCursorAndTheJournalShort(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1<<30)
	for range 1000 {
		f.must(f.put("a", nil))
	}
	for id := uint64(1); id < 1000; id += 2 {
		_, err := f.delete(t.Context(), id)
		f.must(err)
	}
	f.storeIndex()
	cursor, _ := f.log.Cursor()
	encoded, _ := cursor.AppendBinary(nil)
	if waiting, _ := queue.Waiting(f.journal); len(encoded) > 16 || waiting.Items > 2 {
		t.Errorf("the cursor has %d bytes, and the journal %d items", len(encoded), waiting.Items)
	}
	f.restart()
	if ids := f.ids(); len(ids) != 500 || ids[0] != 2 {
		t.Errorf("%d records are left, from %d", len(ids), ids[0])
	}
	_, err := f.deleteAll(t.Context(), "")
	if waiting, _ := queue.Waiting(f.log); err != nil || waiting.Items > 0 {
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
			f.storeIndex()
		}
		f.shut()
		files, _ := filepath.Glob(filepath.Join(f.dir, "logs", "inbox", "0*"))
		data, err := os.ReadFile(files[0])
		f.must(err)
		f.must(os.WriteFile(files[0], bytes.Replace(data, []byte("second"), []byte("sec0nd"), 1), 0o600))
		f.open()
		if ids := f.ids(); !slices.Equal(ids, []uint64{1, 3}) || f.damaged.Load() != 1 {
			t.Errorf("indexed=%v: got %v and %d damaged", indexed, ids, f.damaged.Load())
		}
		f.must(second(f.keeper.tidy(t.Context())))
		f.restart()
		if ids := f.ids(); len(ids) != 2 || f.damaged.Load() != 0 {
			t.Errorf("indexed=%v: after a restart, got %v and %d damaged again", indexed, ids, f.damaged.Load())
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
		if page, err := f.page(t.Context(), query{After: after, Limit: 100}); len(page) != want {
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
	if got := f.all(query{Sender: other, Limit: 1}); len(got) != 1 || got[0].number() != 3 {
		t.Errorf("listed %+v", got)
	}
	if n, err := f.deleteAll(t.Context(), one); n != 3 || !slices.Equal(f.ids(), []uint64{3}) {
		t.Errorf("deleted %d (%v), leaving %v", n, err, f.ids())
	}
}
