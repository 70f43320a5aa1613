package httpsink

import (
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/schema"
)

// A node that hangs rests for a multiple of the time that it cost. The multiple doubles
// with each failure, so that little of a queue's time goes to finding that it still hangs.
const (
	mostRestMultiple = 16
	longestRest      = 15 * time.Minute
)

// node is one address of a destination.
type node struct {
	url   *url.URL // nil if every Request brings its own
	shown string   // the URL with its secrets masked
	pool  *connPool

	// These are guarded by the list's mu.
	failures             int // in a row
	reason               string
	failedAt, restsUntil time.Time
	rest                 time.Duration
	// wrongStatus is the HTTP status of this node's refusal of a batch that another node then accepted, or 0.
	wrongStatus int
}

// nodeList spreads requests over the nodes of a destination, and rests those that fail.
type nodeList struct {
	all     []*node
	backoff batcher.Backoff

	mu   sync.Mutex
	turn int // the node that gets the next request, unless it rests
}

// connectFunc returns the connections for some settings.
type connectFunc func(connSettings) (*connPool, error)

func newNodeList(q *schema.Queue, protocol Protocol, connect connectFunc) (*nodeList, error) {
	list := &nodeList{backoff: batcher.Backoff{Min: q.Retry.Min, Max: q.Retry.Max}}
	if q.URLs.First() == "" {
		pool, err := connect(connSettingsOf(q, ""))
		list.all = []*node{{pool: pool}}
		return list, err
	}
	for _, raw := range q.URLs {
		u, err := parseDestination(raw)
		if err != nil {
			return nil, err
		}
		if protocol != nil {
			protocol.SetPath(u)
		}
		pool, err := connect(connSettingsOf(q, u.Host))
		if err != nil {
			return nil, err
		}
		list.all = append(list.all, &node{url: u, shown: redact.URL(raw), pool: pool})
	}
	return list, nil
}

func parseDestination(raw string) (*url.URL, error) {
	u, err := url.Parse(raw) // Its error may quote a password.
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("url: %s is not an http or https URL", redact.URL(raw))
	}
	u.RawQuery = joinQuery("", u.RawQuery)
	return u, nil
}

// at returns a node for one request to a URL of the caller's choice.
func (l *nodeList) at(raw string) (*node, error) {
	u, err := parseDestination(raw)
	if err != nil {
		return nil, err
	}
	return &node{url: u, shown: redact.URL(raw), pool: l.all[0].pool}, nil
}

// inOrder returns the nodes in the order in which a batch tries them: the one
// whose turn it is, the others that work, and last those that have failed.
func (l *nodeList) inOrder() []*node {
	if len(l.all) == 1 {
		return l.all
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for range l.all {
		if !l.all[l.turn].restsUntil.After(now) {
			break
		}
		l.turn = (l.turn + 1) % len(l.all)
	}
	nodes := slices.Concat(l.all[l.turn:], l.all[:l.turn])
	l.turn = (l.turn + 1) % len(l.all)

	rest := nodes
	if first := nodes[0]; !first.restsUntil.After(now) {
		rest = nodes[1:]
		if first.failures > 0 { // One request finds out whether it is back, while the others stay away.
			first.restsUntil = now.Add(first.rest)
		}
	}
	// A node that works has no time of failure, and so comes first.
	slices.SortStableFunc(rest, func(a, b *node) int { return a.failedAt.Compare(b.failedAt) })
	return nodes
}

func (l *nodeList) answered(n *node) {
	if len(l.all) == 1 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	n.failures, n.reason, n.failedAt, n.restsUntil = 0, "", time.Time{}, time.Time{}
	n.wrongStatus = 0
}

func (l *nodeList) rests(n *node) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return n.restsUntil.After(time.Now())
}

func (l *nodeList) wrongStatusOf(n *node) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return n.wrongStatus
}

func (l *nodeList) setWrongStatus(n *node, status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n.wrongStatus = status
}

func (l *nodeList) failed(n *node, request *batcher.Request, retryAfter time.Duration) {
	if len(l.all) == 1 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if request.Began.Before(n.failedAt) { // Requests that fail together are one failure.
		return
	}
	n.failures++
	n.reason = request.Reason
	if request.Status != 0 {
		n.reason = fmt.Sprintf("HTTP %d: %s", request.Status, request.Reason)
	}
	multiple := min(1<<min(n.failures, 30), mostRestMultiple)
	forCost := min(request.Took*time.Duration(multiple), longestRest)
	n.rest = max(l.backoff.After(n.failures), forCost, retryAfter)
	n.failedAt = time.Now()
	n.restsUntil = n.failedAt.Add(n.rest)
}

func (l *nodeList) describe() []batcher.Node {
	if len(l.all) == 1 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	nodes := make([]batcher.Node, len(l.all))
	for i, n := range l.all {
		nodes[i] = batcher.Node{URL: n.shown, Failures: n.failures, Reason: n.reason, RestsUntil: n.restsUntil}
	}
	return nodes
}
