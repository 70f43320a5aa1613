package websub

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// After any steps the limits hold, and nobody waits who could have a slot.
func TestLimiterKeepsItsLimitsAndWastesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type claim struct {
			*ticket
			host     string
			admitted atomic.Bool
		}
		random, g := rand.New(rand.NewPCG(1, 2)), newLimiter(slots{host: 3, all: 7})
		var claims []*claim
		for range 5000 {
			if len(claims) > 0 && random.IntN(2) == 0 {
				i := random.IntN(len(claims))
				claims[i].release()
				claims[i].release()
				claims = slices.Delete(claims, i, i+1)
			} else {
				c := &claim{host: strconv.Itoa(random.IntN(4))}
				c.ticket = g.acquire(c.host, func() { c.admitted.Store(true) })
				claims = append(claims, c)
			}
			synctest.Wait()
			busy, all := map[string]int{}, 0
			for _, c := range claims {
				if c.admitted.Load() {
					busy[c.host]++
					all++
				}
			}
			for _, c := range claims {
				if busy[c.host] > 3 || all > 7 || !c.admitted.Load() && busy[c.host] < 3 && all < 7 {
					t.Fatalf("host %s has admitted: %v, with %v in flight", c.host, c.admitted.Load(), busy)
				}
			}
		}
		for _, c := range claims {
			c.release()
		}
		if len(g.hosts) != 0 || g.busy != 0 {
			t.Errorf("%d hosts and %d slots are left", len(g.hosts), g.busy)
		}
	})
}

func TestLimiterLetsHostsTakeTurns(t *testing.T) {
	g, admitted := newLimiter(slots{host: 1, all: 1}), make(chan int)
	var tickets []*ticket
	for i, host := range []string{"a", "a", "a", "b"} {
		tickets = append(tickets, g.acquire(host, func() { admitted <- i }))
	}
	for _, want := range []int{0, 3, 1, 2} {
		if got := <-admitted; got != want {
			t.Fatalf("request %d came when %d should have", got, want)
		}
		tickets[want].release()
	}
}
