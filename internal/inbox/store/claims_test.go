package store

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/queue"
)

func TestClaimsAtOnceShareNoRecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1<<30)
	for range 500 {
		f.must(f.put("a", nil))
	}
	claimed := make([][]uint64, 8)
	var workers sync.WaitGroup
	for w := range claimed {
		workers.Go(func() {
			for {
				records, err := f.Claim(t.Context(), Query{Limit: 1 + w}, time.Hour)
				if err != nil {
					t.Error(err)
				}
				if len(records) == 0 {
					return
				}
				claimed[w] = append(claimed[w], Numbers(records)...)
			}
		})
	}
	workers.Wait()
	if got := slices.Sorted(slices.Values(slices.Concat(claimed...))); !slices.Equal(got, f.ids()) {
		t.Errorf("500 records were claimed %d times", len(got))
	}
}

func TestOnlyTheLatestClaimCanBeRenewed(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t, 1<<20), t.Context()
	f.must(f.put("a", nil))
	first, err := f.Claim(ctx, Query{}, time.Millisecond)
	f.must(err)
	var next []Record
	testkit.Eventually(t, "the lease to end", func() bool {
		next, err = f.Claim(ctx, Query{}, time.Hour)
		return len(next) == 1
	})
	if _, err := f.Renew(ctx, 1, first[0].ClaimedUntil, time.Hour); !fault.Is(err, fault.Conflict) {
		t.Errorf("renewing the old claim gave %v", err)
	}
	until, err := f.Renew(ctx, 1, next[0].ClaimedUntil, 2*time.Hour)
	if err != nil || time.Until(until) < time.Hour {
		t.Errorf("renewed until %v: %v", until, err)
	}
	f.must(f.delete(1))
	if _, err := f.Renew(ctx, 1, until, time.Hour); !fault.Is(err, fault.NotFound) {
		t.Errorf("renewing a deleted record's claim gave %v", err)
	}
}

func TestANewHolderKeepsClaimsAndFencesTheOldOneOff(t *testing.T) {
	t.Parallel()
	cluster, ctx := clustertest.Start(t).NewCluster(), t.Context()
	join := func() *fixture {
		node, f := cluster.Open(t), &fixture{t: t}
		var err error
		f.Store, err = Open(spyBackend{node, f}, 1<<20, silent)
		f.must(err)
		f.Configure(1<<20, 0)
		t.Cleanup(func() { f.must(errors.Join(f.Close(), node.Close())) })
		return f
	}
	old := join()
	for range 3 {
		old.must(old.put("a", nil))
	}
	old.must(second(old.Claim(ctx, Query{Limit: 1}, time.Hour)))
	var staleSnapshot []*queue.Block
	old.must(old.holder.withIndex(func(x *index) {
		for item := range x.snapshot() {
			staleSnapshot = append(staleSnapshot, blockOf(queue.Item{Data: item}))
		}
	}))
	old.resign()

	next := join()
	next.must(next.delete(2))
	if got, err := next.Claim(ctx, Query{Limit: 9}, time.Hour); !slices.Equal(Numbers(got), []uint64{3}) {
		t.Errorf("the new holder gave out %v (%v)", Numbers(got), err)
	}
	if _, err := old.holder.appendChanges(staleSnapshot).Wait(); !errors.Is(err, queue.ErrLeaseLost) {
		t.Errorf("the old holder's snapshot, which has a deleted record, gave %v", err)
	}
}
