package testkit

import (
	"crypto/rand"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// Search is a real OpenSearch.
type Search struct {
	URL string

	t testing.TB
}

// OpenSearch returns the server that all tests share. Keep to indices from Index,
// and leave the cluster's settings alone.
func OpenSearch(t testing.TB) *Search {
	t.Helper()
	address := strings.TrimSuffix(NeedEnv(t, "BULKHUB_OPENSEARCH_URL"), "/")
	u, err := url.Parse(address)
	check(t, err)
	if host := u.Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		t.Fatalf("BULKHUB_OPENSEARCH_URL names %s: tests create and delete indices, so it must be on loopback", host)
	}
	return &Search{URL: address, t: t}
}

// Do calls the server. The body is labelled as JSON.
func (s *Search) Do(method, path, body string) Response {
	s.t.Helper()
	return Do(s.t, method, s.URL+path, body, "Content-Type: application/json")
}

// Index returns an unused index name. Every index that starts with it is deleted when the test ends.
func (s *Search) Index() string {
	name := "test-" + strings.ToLower(rand.Text()[:12])
	s.t.Cleanup(func() { _, _ = Try(s.t, http.MethodDelete, s.URL+"/"+name+"*", "") })
	return name
}

// CreateIndex is Index, and creates it from body: settings and mappings, or nothing.
func (s *Search) CreateIndex(body string) string {
	s.t.Helper()
	name := s.Index()
	s.Do(http.MethodPut, "/"+name, body).Want(http.StatusOK)
	return name
}

// Refresh makes what has been written visible. The index need not exist yet.
func (s *Search) Refresh(index string) {
	s.t.Helper()
	s.Do(http.MethodPost, "/"+index+"/_refresh?ignore_unavailable=true", "")
}

// Count refreshes an index or a pattern and counts its documents. An index that does not exist
// has none; one that cannot be searched yet gives -1.
func (s *Search) Count(index string) int {
	s.t.Helper()
	s.Refresh(index)
	r := s.Do(http.MethodGet, "/"+index+"/_count?ignore_unavailable=true", "")
	if r.Status != http.StatusOK {
		return -1
	}
	return int(gjson.Get(r.Body, "count").Int())
}

// WaitCount waits for Count to be exactly n.
func (s *Search) WaitCount(index string, n int) {
	s.t.Helper()
	EventuallyEqual(s.t, "the count of "+index, n, func() int { return s.Count(index) })
}

// Documents refreshes an index and returns up to 10,000 sources, as stored, by _id.
func (s *Search) Documents(index string) map[string]string {
	s.t.Helper()
	s.Refresh(index)
	r := s.Do(http.MethodGet, "/"+index+"/_search?size=10000", "").Want(http.StatusOK)
	documents := map[string]string{}
	for _, hit := range gjson.Get(r.Body, "hits.hits").Array() {
		documents[hit.Get("_id").Str] = hit.Get("_source").Raw
	}
	return documents
}

// PrivateSearch is an OpenSearch that one test may kill and restart.
type PrivateSearch struct {
	*Search
	node *proc.OpenSearch
}

// StartOpenSearch starts a server for this test alone. Each start takes ten seconds or more.
func StartOpenSearch(t testing.TB) *PrivateSearch {
	t.Helper()
	node, err := proc.NewOpenSearch(NeedEnv(t, "BULKHUB_OPENSEARCH_HOME"))
	check(t, err)
	t.Cleanup(func() { _ = node.Close() })
	s := &PrivateSearch{&Search{URL: node.URL, t: t}, node}
	s.Start()
	return s
}

// Start runs a killed server again, on the same address and data.
func (s *PrivateSearch) Start() {
	s.t.Helper()
	check(s.t, s.node.Start())
}

// Kill sends SIGKILL and waits for the end.
func (s *PrivateSearch) Kill() {
	s.node.Stop(os.Kill)
	Client.CloseIdleConnections()
}
