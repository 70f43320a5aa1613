package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

type deadLetterLine struct {
	ID     string
	Status int
	Reason string
	Body   string
}

func deadLetterLines(t *testing.T, d *testkit.Daemon, queue string) (letters []deadLetterLine) {
	t.Helper()
	for line := range strings.Lines(d.MustCtl("dead", "list", queue, "--json")) {
		var letter deadLetterLine
		if err := json.Unmarshal([]byte(line), &letter); err != nil {
			t.Fatal(err)
		}
		letters = append(letters, letter)
	}
	return letters
}

func TestOnlyTheOffendingEventsBecomeDeadLetters(t *testing.T) {
	d, sink := queueTo(t, "/", "max_items: 100")
	sink.Respond(func(r testkit.Request) testkit.Reply {
		switch {
		case len(r.Body) > 200:
			return testkit.Reply{Status: 413}
		case strings.Contains(r.Body, "poison"):
			return testkit.Reply{Status: 422, Body: "no poison"}
		}
		return testkit.Reply{}
	})
	good, huge := testkit.Events(0, 100), `"`+strings.Repeat("x", 300)+`"`
	d.Publish("q", strings.Join(good[:40], "\n"), `"poison"`,
		strings.Join(good[40:70], "\n"), huge, strings.Join(good[70:], "\n"))
	d.MustCtl("drain")
	wantSameLines(t, sink.Lines(), good)
	dead := deadLetterLines(t, d, "q")
	if len(dead) != 2 || dead[0].Status != 422 || !strings.Contains(dead[0].Reason, "no poison") ||
		dead[1].Status != 413 || dead[1].Body != huge {
		t.Fatalf("%+v", dead)
	}
}

func TestPassingFailuresKeepEverythingInOrder(t *testing.T) {
	d, sink := queueTo(t, "/in", "max_items: 7")
	sink.Script(testkit.Reply{Status: 401}, testkit.Reply{Status: 403}, testkit.Reply{Status: 404},
		testkit.Reply{HangUp: true}, testkit.Reply{Status: 204},
		testkit.Reply{Status: 302, Header: http.Header{"Location": {"/login"}}},
		testkit.Reply{Status: 429}, testkit.Reply{Status: 500})
	d.Publish("q", testkit.Events(0, 30)...)
	d.MustCtl("drain")
	wantSameLines(t, sink.Lines(), testkit.Events(0, 30))
	for _, r := range sink.Requests() {
		if r.Method != http.MethodPost || r.URL.Path != "/in" {
			t.Fatalf("a redirect was followed: %s %s", r.Method, r.URL)
		}
	}
}

func TestARefusedConnectionIsRetriedUntilItWorks(t *testing.T) {
	t.Parallel()
	addr, sink := testkit.FreeAddr(t), testkit.NewSink(t)
	url := "http://user:url-secret@" + addr + "/?key=query-secret"
	d := testkit.Start(t, queueConfig(url, `headers: {X-Api-Key: header-secret}`))
	d.Publish("q", "1")
	d.WaitLog("delivery is failing")
	shown := d.Logs() + d.MustCtl("last-error", "q") + d.MustCtl("status", "--json")
	if strings.Contains(shown, "-secret") || !strings.Contains(shown, "refused") {
		t.Fatal(shown)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: sink}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()
	sink.WaitLines(1)
}

func TestOnlyThrottledItemsAreResent(t *testing.T) {
	d, sink := queueTo(t, "/logs/_bulk", "format: elasticsearch")
	var throttled atomic.Bool
	sink.Script(testkit.Reply{Body: "<html>signed out</html>"},
		testkit.Reply{Body: `{"errors":false,"items":[{"create":{"status":201}}]}`})
	sink.Respond(testkit.Bulk(func(item testkit.BulkItem) int {
		if item.Source == `{"n":1}` && !throttled.Swap(true) {
			return 429
		}
		return 201
	}))
	d.Publish("q", testkit.Events(0, 3)...)
	d.MustCtl("drain")
	requests := sink.Requests()
	if len(requests) != 4 || requests[0].Body != requests[2].Body ||
		len(requests[3].BulkItems()) != 1 || requests[3].BulkItems()[0] != requests[0].BulkItems()[1] {
		t.Fatalf("%+v", requests)
	}
}

func TestAHangingDestinationHoldsUpNoOtherQueueAndNoStop(t *testing.T) {
	t.Parallel()
	hanging, healthy, never := testkit.NewSink(t), testkit.NewSink(t), make(chan struct{})
	defer close(never)
	hanging.SetReply(testkit.Reply{Hold: never})
	d := testkit.Start(t, fmt.Sprintf("queues:\n  - {id: a, url: %q}\n  - {id: b, url: %q, max_items: 50}\n",
		hanging.URL, healthy.URL))
	d.Publish("a", "1")
	hanging.WaitRequests(1)
	d.Publish("b", testkit.Events(0, 500)...)
	healthy.WaitLines(500)
	hanging.SetStatus(200)
	d.Restart()
	hanging.WaitRequests(2)
}

func TestASilentConnectionMeetsItsDeadline(t *testing.T) {
	d, sink := queueTo(t, "/", "timeout: 200ms")
	never := make(chan struct{})
	defer close(never)
	sink.Script(testkit.Reply{Hold: never, Status: 500})
	d.Publish("q", "1")
	sink.WaitLines(1)
}

func TestARotatedSecretFileIsPickedUp(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(func(r testkit.Request) testkit.Reply {
		if r.Header.Get("Authorization") != "Bearer second" {
			return testkit.Reply{Status: 401}
		}
		return testkit.Reply{}
	})
	config := queueConfig(sink.URL, `retry: {min: 1h, max: 1h}, headers: {Authorization: "Bearer ${file:token}"}`)
	d := testkit.Start(t, config, testkit.WithFile("token", "first\n"))
	d.Publish("q", "1")
	sink.WaitRequests(1)
	d.WriteFile("token", "second\n")
	sink.WaitLines(1)
}

func TestABatchThatWasStoredUnansweredKeepsItsIDsAcrossARestart(t *testing.T) {
	d, sink := queueTo(t, "/logs/_bulk", "format: elasticsearch")
	never := make(chan struct{})
	defer close(never)
	sink.Script(testkit.Reply{Hold: never})
	sink.Respond(testkit.Bulk(func(testkit.BulkItem) int { return 409 }))
	d.Publish("q", "{}", "{}")
	sink.WaitRequests(1)
	d.Crash()
	d.MustCtl("drain")
	requests := sink.Requests()
	items := requests[0].BulkItems()
	if len(requests) != 2 || requests[0].Body != requests[1].Body || len(items) != 2 || items[0] == items[1] {
		t.Fatalf("%+v", requests)
	}
	if dead := deadLetterLines(t, d, "q"); len(dead) > 0 {
		t.Fatalf("%+v", dead)
	}
}

func TestServerlessGetsNoProbeAndNoIDs(t *testing.T) {
	d, sink := queueTo(t, "/logs",
		`format: elasticsearch, aws_sigv4: "aws:amz:eu-west-1:aoss", username: AKID, password: secret`)
	sink.Respond(testkit.Bulk(func(testkit.BulkItem) int { return 201 }))
	d.Publish("q", "{}")
	d.MustCtl("drain")
	requests := sink.Requests()
	r := requests[0]
	if len(requests) != 1 || r.URL.Path != "/logs/_bulk" || r.Body != "{\"create\":{}}\n{}\n" ||
		r.Header.Get("X-Amz-Content-Sha256") == "" {
		t.Fatalf("%+v", requests)
	}
}

func TestADeleteInAMissingIndexHoldsNothingUp(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.Index()
	d := testkit.Start(t, queueConfig(search.URL+"/"+index, "format: elasticsearch, max_items: 1"))
	d.Post("/queues/q/_bulk", `{"delete":{"_id":"1"}}`+"\n"+`{"index":{"_id":"2"}}`+"\n{}\n").Want(200)
	d.MustCtl("drain")
	dead := deadLetterLines(t, d, "q")
	if search.Count(index) != 1 || len(dead) != 1 || !strings.Contains(dead[0].Reason, "index_not_found") {
		t.Fatalf("%+v", dead)
	}
}

func TestPublishingTakesAFinalSlash(t *testing.T) {
	d, sink := queueTo(t, "/", "max_items: 1")
	d.Post("/queues/q/", "1").Want(202)
	sink.WaitLines(1)
}
