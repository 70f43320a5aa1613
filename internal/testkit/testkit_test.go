package testkit_test

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// Other tests read "delivered" off Lines, so it must hold nothing that was refused or never answered.
func TestSinkCountsOnlyAcceptedLines(t *testing.T) {
	sink := testkit.NewSink(t)
	sink.Script(testkit.Reply{Status: http.StatusServiceUnavailable}, testkit.Reply{HangUp: true})

	testkit.Do(t, http.MethodPost, sink.URL, "refused\n").Want(http.StatusServiceUnavailable)
	if _, err := testkit.Try(t, http.MethodPost, sink.URL, "dropped\n"); err == nil {
		t.Fatal("a hang-up was answered")
	}
	testkit.Do(t, http.MethodPost, sink.URL, "a\nb\n").Want(http.StatusOK)

	if got := sink.Lines(); !slices.Equal(got, []string{"a", "b"}) || len(sink.Requests()) != 3 {
		t.Fatalf("lines %q from %d requests", got, len(sink.Requests()))
	}
}

// Other tests trust the stand-in's reply to have the shape of the real one.
func TestBulkAnswersAsOpenSearchDoes(t *testing.T) {
	search := testkit.OpenSearch(t)
	index := search.Index()
	body := `{"create":{"_id":"a"}}` + "\n{}\n" + `{"create":{"_id":"a"}}` + "\n{}\n" + `{"index":{"_id":"b"}}` + "\n{}\n"
	sink := testkit.NewSink(t)
	seen := map[string]bool{}
	sink.Respond(testkit.Bulk(func(item testkit.BulkItem) int {
		if seen[item.ID] {
			return http.StatusConflict
		}
		seen[item.ID] = true
		return http.StatusCreated
	}))

	type reply struct {
		Errors bool
		Items  []map[string]struct{ Status int }
	}
	var want, got reply
	search.Do(http.MethodPost, "/"+index+"/_bulk", body).Want(http.StatusOK).JSON(&want)
	testkit.Do(t, http.MethodPost, sink.URL, body).JSON(&got)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the stand-in says %v, OpenSearch %v", got, want)
	}
	if n, documents := search.Count(index), search.Documents(index); n != 2 || documents["b"] != "{}" {
		t.Errorf("count %d, documents %v", n, documents)
	}
}

func TestLongPrivateOpenSearchKeepsItsDataOverAKill(t *testing.T) {
	testkit.NeedLong(t)
	search := testkit.StartOpenSearch(t)
	index := search.CreateIndex("")
	search.Do(http.MethodPut, "/"+index+"/_doc/1", "{}").Want(http.StatusCreated)
	search.Kill()
	search.Start()
	search.WaitCount(index, 1)
}

func TestDaemonKeepsItsAddressAndData(t *testing.T) {
	sink := testkit.NewSink(t)
	sink.SetStatus(http.StatusServiceUnavailable)
	config := "public_listen: 127.0.0.1:0\nqueues: [{id: q, url: '${SINK}', max_items: %d}]"
	d := testkit.Start(
		t,
		fmt.Sprintf(config, 1),
		testkit.WithEnv("SINK="+sink.URL),
		testkit.WithDataDir(testkit.TempDir(t)),
	)
	url, events := d.URL, testkit.Events(0, 3)
	d.Publish("q", events...)

	d.Crash()
	d.Restart()
	d.Reload(fmt.Sprintf(config, 3))
	d.WaitCount("q", 3)
	d.Admin(http.MethodGet, "/api/queues", "").Want(http.StatusOK)
	testkit.Do(t, http.MethodGet, d.PublicURL+"/api/queues", "").Want(http.StatusNotFound)
	if !strings.Contains(d.Stdout.String(), proc.Listening+" "+url+"\n") {
		t.Errorf("it moved from %s: %s", url, d.Stdout.String())
	}

	sink.SetStatus(http.StatusOK)
	d.MustCtl("start", "q")
	if got := sink.WaitLines(3); !slices.Equal(got, events) {
		t.Errorf("delivered %q", got)
	}
}
