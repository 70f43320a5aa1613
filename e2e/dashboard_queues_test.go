package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// rejectByField answers a _bulk request. It rejects each document that has a field "bad", and names that in the reason.
func rejectByField(r testkit.Request) testkit.Reply {
	var items []string
	for pair := range slices.Chunk(r.Lines(), 2) {
		var document struct{ Bad string }
		_ = json.Unmarshal([]byte(pair[len(pair)-1]), &document)
		item := `{"create":{"status":201}}`
		if document.Bad != "" {
			item = `{"create":{"status":400,"error":{"type":"mapper_parsing_exception","reason":"failed to parse, ` +
				`after a preamble that is longer than any column, field [` + document.Bad + `] of type [long]"}}}`
		}
		items = append(items, item)
	}
	return testkit.Reply{Body: `{"errors":true,"items":[` + strings.Join(items, ",") + `]}`}
}

func badEvents(field string, n int) []string {
	events := make([]string, n)
	for i := range events {
		events[i] = fmt.Sprintf(`{"bad":%q,"n":%d}`, field, i)
	}
	return events
}

func checkDeadLetters(t *testing.T, d *dashboard) {
	d.start("queues: [{id: logs, url: SINK, format: elasticsearch, index: logs}]")
	d.sink.Respond(rejectByField)
	large := `{"bad":"size","text":"` + strings.Repeat("x", testkit.Size(2<<20, 20<<20)) + `"}`
	d.publish("logs", large, `{"bad":"size","html":"`+markupText+`"}`)
	d.awaitCounts("logs", 0, 2)
	d.publish("logs", slices.Concat(badEvents("price", 1200), badEvents("user", 700), badEvents("price", 600))...)
	d.awaitCounts("logs", 0, 2502)
	d.signIn()

	// Every cause shows, with its whole reason, and a large first item hides none of the others.
	const causes, letters = "[aria-label=Causes] ", "[aria-label='Dead letters'] "
	d.click("a.alert", "2,502 items could not be delivered")
	d.sees(causes+"tr:nth-child(1)", "1,800")
	d.sees(causes+"tr:nth-child(2)", "field [user] of type [long]")
	d.sees(letters+"tr", markupText)
	d.click(letters+"tr", `"text":"xxx`)
	d.sees(".details", "This is only the start of the body")
	d.inspect("dead")

	// By keyboard, Next keeps the focus and shows the top of the page, and Back returns.
	d.press(causes+"tr:nth-child(2) a", "Show")
	d.sees(letters+"header", "700 found")
	d.eval("scrollTo(0, 1e6)")
	d.press(".pager button", "Next")
	d.sees(letters+"tbody tr:first-child", `{"bad":"user","n":25}`)
	d.sees(":focus", "Next")
	d.until(`document.querySelector("` + letters + `tbody tr").getBoundingClientRect().top > 0`)
	d.eval("location.reload()")
	d.sees(letters+"tbody tr:first-child", `{"bad":"user","n":25}`)
	d.eval("history.back()")
	d.sees(letters+"tbody tr:first-child", `{"bad":"user","n":0}`)

	// A double click only asks, and a cancelled question changes nothing.
	d.click("button", "Clear")
	d.doubleClick("button", "Purge all")
	d.sees("dialog h2", "Purge 2,502 dead letters?")
	d.inspect("confirm")
	d.click("dialog button", "Cancel")
	d.lacks("dialog", "")
	d.awaitCounts("logs", 0, 2502)

	// What is rejected while the question is open stays.
	d.click(causes+"tr:nth-child(1) button", "Purge")
	d.sees("dialog h2", "Purge 1,800 dead letters?")
	d.publish("logs", badEvents("price", 300)...)
	d.awaitCounts("logs", 0, 2802)
	d.confirm("Purge 1,800 dead letters?", "Purged 1,800 dead letters")
	d.awaitCounts("logs", 0, 1002)

	d.hubd.MustCtl("stop", "logs")
	d.sees(causes+"tr:nth-child(1)", "field [user]")
	d.click(causes+"tr:nth-child(1) button", "Replay")
	d.confirm("Replay 700 dead letters?", "Replayed 700 dead letters")
	d.awaitCounts("logs", 700, 302)

	// The list follows hubctl, and the focus does not drop to the body when its row goes.
	d.lacks(causes+"tr", "field [user]")
	d.press(letters+"tr:nth-child(2) .opener", "")
	d.sees(".details pre", `"html": "`+markupText)
	d.hubd.MustCtl("dead", "purge", "logs", "--all")
	d.sees("h3", "No dead letters")
	if focused := d.eval("document.activeElement.ariaLabel"); focused != "Dead letters" {
		t.Errorf("the focus is on %s", focused)
	}
}

func checkWaitingAndDeliveredItems(t *testing.T, d *dashboard) {
	const id = "a_queue_with_an_id_of_forty_characters_x"
	d.start("queues: [{id: " + id + ", url: 'SINK/?key=" + pageSecret + "', concurrency: 2, retain: 1h}]")
	d.signIn()
	d.click("a.name", id)
	d.doubleClick(".heading button", "Stop")
	d.sees("h1", "Stopped")
	d.sees("body:not(.paused)", "")
	if status := d.hubd.MustCtl("status", id); strings.Contains(status, "running") {
		t.Fatalf("the second click started the queue again:\n%s", status)
	}

	// The list has the items of all subqueues, also when the first is empty.
	d.click(".tabs a", "Waiting")
	d.sees("h3", "Nothing waits")
	d.publish(id, testkit.Events(0, 20)...)
	d.hubd.MustCtl("clear", id)
	d.sees("header", "10 in all")
	d.publish(id, `{"deploy":"bad","n":100}`, `{"deploy":"bad","n":101}`, "{\"file\":\"a\u202egnp.exe\"}")
	d.sees("td", "a‹U+202E›gnp.exe")
	d.inspect("waiting")

	d.search("where", "deploy ==")
	d.sees("[role=alert]", "here")
	d.search("where", `deploy == "bad"`)
	d.sees("header", "2 found")
	d.click("button", "Remove these")
	d.sees("dialog", `deploy == "bad"`)
	d.publish(id, `{"deploy":"bad","n":102}`)
	d.confirm("Remove 2 waiting items?", "Removed 2 waiting items")
	d.awaitCounts(id, 12, 0)

	d.click(".heading button", "Start")
	d.sink.WaitLines(12)
	d.click(".tabs a", "Delivered")
	d.sees("header", "12 in all")
	d.search("until", "1h")
	d.sees("h3", "Nothing matches")
	d.click("button", "Clear")
	d.search("match", `"deploy"`)
	d.sees("header", "1 found")
	d.inspect("delivered")
	d.click("button", "Resend these")
	d.confirm("Resend 1 delivered item?", "Resent 1 delivered item")
	if lines := d.sink.WaitLines(13); lines[12] != `{"deploy":"bad","n":102}` {
		t.Errorf("the resend delivered %s", lines[12])
	}
}

const blockedIndex = `{"errors":true,"items":[{"create":{"status":403,` +
	`"error":{"type":"cluster_block_exception","reason":"index [logs] blocked by: [FORBIDDEN/8/index write (api)];"}}}]}`

const troubledQueues = `
queues:
  - {id: audit, url: SINK/ok}
  - {id: batched, url: SINK/ok, min_items: 100, max_items: 100}
  - {id: dropping, url: SINK/ok, max_size: 1MiB, when_full: drop_oldest}
  - {id: full, url: SINK/ok, max_size: 1MiB}
  - {id: search, url: [SINK/up, OTHER], format: elasticsearch, index: logs, retry: {max: 1s}}
  - {id: stuck, url: SINK/down, retry: {min: 1h, max: 1h}}
`

func checkTroubleIsShown(t *testing.T, d *dashboard) {
	brokenNode := testkit.NewSink(t)
	brokenNode.SetReply(testkit.Reply{HangUp: true})
	d.start(strings.Replace(troubledQueues, "OTHER", brokenNode.URL, 1))
	d.sink.Respond(func(r testkit.Request) testkit.Reply {
		if strings.HasPrefix(r.URL.Path, "/up") {
			return testkit.Reply{Body: blockedIndex}
		}
		if r.URL.Path == "/down" && strings.Contains(r.Body, "poison") {
			return testkit.Reply{Status: http.StatusServiceUnavailable, Body: "shards are down " + markupText}
		}
		return testkit.Reply{}
	})
	d.hubd.MustCtl("stop", "dropping")
	d.hubd.MustCtl("stop", "full")
	d.publish("stuck", `{"poison":1}`, `{"n":1}`)
	d.publish("search", `{"n":1}`)
	d.publish("batched", testkit.Events(0, 7)...)
	testkit.Eventually(t, "a refusal", func() bool {
		return d.hubd.Admin("POST", "/queues/full", incompressibleEvents(500)).Status == http.StatusServiceUnavailable
	})
	d.signIn()
	d.sees("tr[data-key=batched]", "Below min_items")
	d.sees("tr[data-key=full]", "Refusing")
	d.sees("tr[data-key=stuck]", "Failing")
	d.sees("tbody tr:last-child", "audit")
	d.sees("section", "queue_full")
	d.sees(".disk", "")

	// The rate of arrivals includes what was dropped.
	for range 10 {
		d.publish("dropping", incompressibleEvents(500))
	}
	d.sees(".legend", "Dropped")
	d.lacks("tr[data-key=dropping] .pill:first-child", "Stopped")
	d.inspect("overview")
	d.click("a.name", "dropping")
	d.sees(".alert", "items dropped")
	const counted = `import('./rates.js').then(({samples}) =>
		samples('dropping').some(({inRate, dropRate}) => dropRate > 0 && inRate > dropRate))`
	if d.eval(counted) != "true" {
		t.Error("the rate of arrivals leaves out what was dropped")
	}
	d.inspect("dropping")

	d.visit("/queues/search")
	d.sees(".alert", "1 item retried apart from the rest")
	d.sees("[aria-label='Nodes of the destination'] tr", "resting")
	d.inspect("deferred")
	d.sees("button", "Skip")

	d.visit("/queues/stuck/attempts")
	d.sees("tr", "HTTP 503")
	d.inspect("attempts")
	d.click(".tabs a", "Status")
	d.sees(".alert", "HTTP 503: shards are down "+markupText)
	d.inspect("failing")
	d.click("button", "Retry now")
	d.sees(".toast", "Retrying")
	d.click("button", "Skip")
	d.sees("dialog", `{"poison":1}`)
	d.confirm("Skip the first item", "Skipped")
	d.awaitCounts("stuck", 0, 1)
	if d.nats == "" {
		checkFrozenDaemon(t, d)
	}
}

func checkFrozenDaemon(t *testing.T, d *dashboard) {
	d.hubd.Signal(syscall.SIGSTOP)
	defer d.hubd.Signal(syscall.SIGCONT)
	frozen := time.Now()
	d.sees("#banner", "hubd does not answer")
	if took := time.Since(frozen); took > 10*time.Second {
		t.Errorf("the notice came after %v", took)
	}
	d.sees("h1", "stuck")
	d.inspect("offline")
	d.hubd.Signal(syscall.SIGCONT)
	d.sees("#pulse", "Live")
}

// incompressibleEvents returns n events of about 500 bytes each.
func incompressibleEvents(n int) string {
	var events strings.Builder
	for range n {
		events.WriteString(`{"noise":"`)
		for range 19 {
			events.WriteString(rand.Text())
		}
		events.WriteString("\"}\n")
	}
	return events.String()
}
