package engine_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const (
	modelDocuments = 24
	modelIndices   = 4
	modelNodes     = 3
	// lastMendedIndex is blocked until the very end.
	lastMendedIndex = 0
)

// modelUpdate is one update of a document, and what the destination has in store for it.
type modelUpdate struct {
	document   int
	failsFor   int  // so many more tries get a 500 or a 429
	poison     bool // every try gets a 500
	unmappable bool // every try gets a 400
	failures   int  // the 500s so far
	applied    bool
}

// modelSearch is a bulk API of several nodes.
type modelSearch struct {
	t    *testing.T
	urls []string

	mu       sync.Mutex
	random   *rand.Rand
	updates  []*modelUpdate
	versions [modelDocuments]int // the number of the update that was applied last, plus one
	blocked  [modelIndices]bool
	down     [modelNodes]bool
	requests int
}

func newModelSearch(t *testing.T, random *rand.Rand) *modelSearch {
	s := &modelSearch{t: t, random: random}
	s.blocked[lastMendedIndex] = true
	for node := range modelNodes {
		sink := testkit.NewSink(t)
		sink.Respond(func(r testkit.Request) testkit.Reply { return s.answer(node, r) })
		s.urls = append(s.urls, sink.URL)
	}
	return s
}

// newUpdate returns the action of one more update.
func (s *modelSearch) newUpdate() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := &modelUpdate{document: s.random.IntN(modelDocuments)}
	switch draw := s.random.IntN(40); {
	case draw == 0:
		u.poison = true
	case draw == 1:
		u.unmappable = true
	case draw < 8:
		u.failsFor = 1 + s.random.IntN(4)
	}
	s.updates = append(s.updates, u)
	return fmt.Appendf(nil, `{"update":{"_index":"i%d","_id":"d%d"}}`+"\n"+`{"doc":{"n":%d}}`,
		u.document%modelIndices, u.document, len(s.updates)-1)
}

func updateNumber(action string) int {
	return int(gjson.Get(action[strings.IndexByte(action, '\n')+1:], "doc.n").Int())
}

// disturb blocks or mends an index, or ends or starts a node.
func (s *modelSearch) disturb() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.random.IntN(2) == 0 {
		s.blocked[1+s.random.IntN(modelIndices-1)] = s.random.IntN(2) == 0
	} else {
		s.down[s.random.IntN(modelNodes)] = s.random.IntN(3) == 0
	}
}

// mend leaves one node dead for good. Unless it mends everything, one index stays blocked and the poison stays.
func (s *modelSearch) mend(everything bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = [modelNodes]bool{true}
	s.blocked = [modelIndices]bool{lastMendedIndex: !everything}
	for _, u := range s.updates {
		u.poison = u.poison && !everything
	}
}

func (s *modelSearch) requestCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func (s *modelSearch) answer(node int, r testkit.Request) testkit.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.down[node] {
		return testkit.Reply{Status: http.StatusServiceUnavailable, HangUp: s.requests%2 == 0}
	}
	var results []string
	for _, item := range r.BulkItems() {
		status, problem := s.apply(updateNumber(item.Source)), ""
		if kind := errorTypes[status]; kind != "" {
			problem = fmt.Sprintf(`,"error":{"type":%q,"reason":"scripted"}`, kind)
		}
		results = append(results, fmt.Sprintf(`{"update":{"_id":%q,"status":%d%s}}`, item.ID, status, problem))
	}
	return testkit.Reply{Body: `{"errors":true,"items":[` + strings.Join(results, ",") + "]}"}
}

var errorTypes = map[int]string{
	http.StatusBadRequest:          "mapper_parsing_exception",
	http.StatusForbidden:           "cluster_block_exception",
	http.StatusTooManyRequests:     "es_rejected_execution_exception",
	http.StatusInternalServerError: "fail_processor_exception",
}

func (s *modelSearch) apply(n int) (status int) {
	u := s.updates[n]
	switch {
	case s.blocked[u.document%modelIndices]:
		return http.StatusForbidden
	case u.unmappable:
		return http.StatusBadRequest
	case u.failsFor > 0 && u.failsFor%2 == 0:
		u.failsFor--
		return http.StatusTooManyRequests
	case u.failsFor > 0 || u.poison:
		u.failsFor, u.failures = max(0, u.failsFor-1), u.failures+1
		return http.StatusInternalServerError
	}
	// Only the update that was applied last may come again, if a crash has lost the record of it.
	if s.versions[u.document] > n+1 {
		s.t.Errorf("document %d got update %d after update %d", u.document, n, s.versions[u.document]-1)
	}
	u.applied, s.versions[u.document] = true, n+1
	return http.StatusOK
}

// firstMissing names an acknowledged update that could have been delivered and is neither that nor dead.
func (s *modelSearch) firstMissing(acknowledged []bool, dead map[int]bool, everything bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var heldUp [modelDocuments]bool
	for n, u := range s.updates {
		if u.applied || dead[n] {
			continue
		}
		// Poison is given up only while other items are delivered, which may have ended.
		heldUp[u.document] = heldUp[u.document] || u.poison || !everything && u.document%modelIndices == lastMendedIndex
		if acknowledged[n] && !heldUp[u.document] {
			return fmt.Sprintf("update %d is missing: %+v", n, *u)
		}
	}
	return ""
}

// checkOutcome requires that only updates which earned it are dead letters.
func (s *modelSearch) checkOutcome(dead map[int]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := range dead {
		if u := s.updates[n]; !u.unmappable && u.failures < 5 {
			s.t.Errorf("update %d is a dead letter: %+v", n, *u)
		}
	}
}
