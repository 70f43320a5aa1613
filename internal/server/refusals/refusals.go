// Package refusals keeps count of the requests that hubd turns down, and logs them, so that a
// publisher whose every request fails is seen by the operator and not only by itself.
package refusals

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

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

// Summary is the latest refusal of a kind, with secrets masked, and the count since the daemon started.
type Summary struct {
	Refusal
	Count int64
	Last  time.Time
}

// Ledger counts and logs refusals. It is safe for concurrent use.
type Ledger struct {
	logger *slog.Logger
	lines  *rate.Limiter

	mu     sync.Mutex
	kinds  map[Kind]*tally
}

type tally struct {
	Summary    // not masked yet, since few are ever shown
	lastLogged time.Time
}

// NewLedger returns an empty Ledger.
func NewLedger(logger *slog.Logger) *Ledger {
	return &Ledger{logger: logger, lines: rate.NewLimiter(1, logBurst), kinds: map[Kind]*tally{}}
}

// Add counts a refusal, and logs it unless its kind was logged a moment ago.
func (l *Ledger) Add(refusal Refusal) {
	t, due := l.count(refusal)
	if !due {
		return
	}
	s := t.masked()
	l.logger.Warn("a request was refused", "queue", s.Queue, "client", s.Client, "caller", s.Caller,
		"request", s.Request, "code", s.Code, "cause", s.Cause, "count", s.Count)
}

func (l *Ledger) count(refusal Refusal) (latest tally, logIsDue bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kinds[refusal.Kind] == nil && len(l.kinds) >= maxKinds {
		refusal.Kind = Kind{Queue: Other, Caller: Other, Code: refusal.Code}
	}
	t := l.kinds[refusal.Kind]
	if t == nil {
		refusal.Queue = strings.Clone(refusal.Queue) // The key must not keep a whole request line alive.
		t = new(tally)
		l.kinds[refusal.Kind] = t
	}
	t.Refusal = refusal
	t.Count++
	t.Last = time.Now()
	logIsDue = t.Last.Sub(t.lastLogged) >= logEvery && l.lines.Allow()
	if logIsDue {
		t.lastLogged = t.Last
	}
	return *t, logIsDue
}

// List returns a summary of each kind of refusal on this node, the latest first.
func (l *Ledger) List() []Summary { return l.list(func(Kind) bool { return true }) }

// OfQueue is List for one queue.
func (l *Ledger) OfQueue(id string) []Summary {
	return l.list(func(kind Kind) bool { return kind.Queue == id })
}

func (l *Ledger) list(wanted func(Kind) bool) []Summary {
	var tallies []tally
	l.mu.Lock()
	for kind, t := range l.kinds {
		if wanted(kind) {
			tallies = append(tallies, *t)
		}
	}
	l.mu.Unlock()
	var list []Summary
	for i := range tallies {
		list = append(list, tallies[i].masked())
	}
	slices.SortFunc(list, func(a, b Summary) int { return b.Last.Compare(a.Last) })
	return list
}

// Counts returns the count of each kind.
func (l *Ledger) Counts() map[Kind]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make(map[Kind]int64, len(l.kinds))
	for kind, t := range l.kinds {
		counts[kind] = t.Count
	}
	return counts
}

func (t *tally) masked() Summary {
	s := t.Summary
	s.Masker = nil
	s.Request = t.show(s.Request)
	s.Cause = t.show(s.Cause)
	return s
}

// show masks tokens and endpoints' secret ids, and cuts the text to a length that suits a log line.
func (t *tally) show(text string) string {
	text = redact.UUIDs(t.Masker.Text(text))
	if len(text) > maxCause {
		text = text[:maxCause] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
