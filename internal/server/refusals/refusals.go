// Package refusals keeps count of the requests that hubd turns down, and logs them, so that a
// publisher whose every request fails is seen by the operator and not only by itself.
package refusals

import (
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
)

const (
	// maxKinds bounds the memory, and the series in the metrics. Further kinds are counted under Other.
	maxKinds = 1000
	// Each kind is logged once in logEvery. All kinds together get logBurst lines, and then one a second.
	logEvery = 30 * time.Second
	logBurst = 20
	maxCause = 500
)

// Other stands for a queue or a caller that has no count of its own. No id is spelt so.
const Other = "(other)"

// Kind is what refusals are counted by. None of its values comes from a stranger's request.
type Kind struct {
	// Queue is the id of a queue that exists. For other requests it is the start of the route, such as /publish.
	Queue string
	// Caller is the name of a token, or that of another kind of caller, such as (anonymous).
	Caller string
	Code   fault.Code
}

// isOperators tells a failed sign-in or an expired session from the request of a program with a named token.
func (k Kind) isOperators() bool {
	return (k.Queue == "/ui" || k.Queue == "/api") && strings.HasPrefix(k.Caller, "(")
}

// Refusal is one request that was turned down.
type Refusal struct {
	Kind
	// Publisher tells a request that carried events from one that only lacked the right to some other route.
	Publisher bool
	// Request is the method and the start of the path. Client is the address of the other end.
	Request, Client, Cause string
	// Masker knows the tokens. A client may put one where it does not belong, and the cause may then quote it.
	Masker *redact.Masker
}

// Ledger counts and logs refusals. It is safe for concurrent use.
type Ledger struct {
	logger *slog.Logger
	lines  *rate.Limiter

	mu      sync.Mutex
	kinds   map[Kind]*tally
	byQueue map[string][]*tally // The key "" has all but operators' own.
}

// tally is the latest refusal of a kind, and the count since the daemon started.
type tally struct {
	Refusal    // not masked yet, since few are ever shown
	count      uint64
	last       time.Time
	lastLogged time.Time
}

// NewLedger returns an empty Ledger.
func NewLedger(logger *slog.Logger) *Ledger {
	return &Ledger{
		logger:  logger,
		lines:   rate.NewLimiter(1, logBurst),
		kinds:   map[Kind]*tally{},
		byQueue: map[string][]*tally{},
	}
}

// Add counts a refusal, and logs it unless its kind was logged a moment ago.
func (l *Ledger) Add(refusal Refusal) {
	count, logIsDue := l.count(refusal)
	if logIsDue {
		l.logger.Warn("a request was refused", "queue", refusal.Queue, "client", refusal.Client,
			"caller", refusal.Caller, "request", refusal.show(refusal.Request),
			"code", refusal.Code, "cause", refusal.show(refusal.Cause), "count", count)
	}
}

func (l *Ledger) count(refusal Refusal) (count uint64, logIsDue bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tallyOf(refusal.Kind)
	t.Refusal = refusal
	t.count++
	t.last = time.Now()
	logIsDue = t.last.Sub(t.lastLogged) >= logEvery && l.lines.Allow()
	if logIsDue {
		t.lastLogged = t.last
	}
	return t.count, logIsDue
}

func (l *Ledger) tallyOf(kind Kind) *tally {
	if l.kinds[kind] == nil && len(l.kinds) >= maxKinds {
		kind = Kind{Queue: Other, Caller: Other, Code: kind.Code}
	}
	t := l.kinds[kind]
	if t == nil {
		t = new(tally)
		kind.Queue = strings.Clone(kind.Queue) // The key must not keep a whole request line alive.
		l.kinds[kind] = t
		l.byQueue[kind.Queue] = append(l.byQueue[kind.Queue], t)
		if !kind.isOperators() {
			l.byQueue[""] = append(l.byQueue[""], t)
		}
	}
	return t
}

// Status sums up this node's refusals for a queue, or if queue is "" all but operators' own.
func (l *Ledger) Status(queue string) ctl.Refusals {
	status, latest := l.sum(queue)
	if status.Count > 0 {
		status.Last = &ctl.Refusal{
			Time:    latest.last,
			Client:  latest.Client,
			Code:    string(latest.Code),
			Message: latest.show(latest.Request + " by " + latest.Caller + ": " + latest.Cause),
		}
	}
	return status
}

func (l *Ledger) sum(queue string) (status ctl.Refusals, latest tally) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range l.byQueue[queue] {
		if status.ByCode == nil {
			status.ByCode = map[string]uint64{}
		}
		status.Count += t.count
		status.ByCode[string(t.Code)] += t.count
		if t.last.After(latest.last) {
			latest = *t
		}
	}
	return status, latest
}

// Counts returns the count of each kind.
func (l *Ledger) Counts() map[Kind]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make(map[Kind]uint64, len(l.kinds))
	for kind, t := range l.kinds {
		counts[kind] = t.count
	}
	return counts
}

// show masks tokens and endpoints' secret ids, and cuts the text to a length that suits a log line.
func (r *Refusal) show(text string) string {
	text = redact.UUIDs(r.Masker.Text(text))
	if len(text) > maxCause {
		text = text[:maxCause] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
