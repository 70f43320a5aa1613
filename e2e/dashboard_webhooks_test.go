package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const longSender = "a-sender-with-a-long-name-in-the-region-"

const dashboardInbox = `
inbox:
  retain: 1h
  senders:
    shop: {forward: {url: SINK/shop}}
    ` + longSender + `east: {}
    ` + longSender + `west: {}
    once: %s
`

func checkInbox(t *testing.T, d *dashboard) {
	d.start("")
	d.signIn()
	d.click("nav a", "Inbox")
	d.sees("h3", "The inbox is off")
	d.inspect("inbox-off")
	d.hubd.Reload(d.config(d.eval("document.querySelector('pre').innerText")))
	d.sees("h3", "No records")

	d.hubd.Reload(d.config(fmt.Sprintf(dashboardInbox, "{}")))
	const jsonType, formType = "Content-Type: application/json", "Content-Type: application/x-www-form-urlencoded"
	d.hubd.Post("/hooks/shop?token="+pageSecret+"&event=paid", `{"order":90071992547409931,"note":"`+markupText+`"}`,
		jsonType, "Authorization: Bearer "+pageSecret, "Cookie: id="+pageSecret).Want(200)
	orders := testkit.Size(26, 1500)
	for i := range orders {
		d.hubd.Post("/hooks/"+longSender+"east", fmt.Sprintf(`{"order":%d}`, i), jsonType).Want(200)
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write([]byte(`{"packed":true}`))
	d.check(packer.Close())
	west := "/hooks/" + longSender + "west"
	d.hubd.Post(west, packed.String(), jsonType, "Content-Encoding: gzip").Want(200)
	d.hubd.Post(west, "text=two+words&payload=%7B%22a%22%3A1%7D", formType).Want(200)
	d.hubd.Get(west + "?state=ready").Want(200)
	d.hubd.Post("/hooks/once", `{"once":1}`, jsonType).Want(200)

	d.sees("td", "GET state=ready")
	d.sees("td", longSender+"east")
	d.click("tr", `{"packed":true}`)
	d.sees("pre", "{\n  \"packed\": true\n}")
	d.click("tr", "text=two words")
	d.sees("dd", "{\n  \"a\": 1\n}")
	d.inspect("inbox")
	d.click("button", "Show as stored")
	d.sees("pre", "text=two+words")

	// A new record moves neither the row that is being read, nor the focus, nor what has been typed.
	d.fill("input[name=match]", "half a wo")
	reading := visibleWith("tr", fmt.Sprintf(`{"order":%d}`, orders-10))
	d.eval(reading + ".scrollIntoView()")
	top := d.eval(reading + ".getBoundingClientRect().top")
	d.hubd.Post(west, `{"late":true}`, jsonType).Want(200)
	d.sees("td", `{"late":true}`)
	d.until("Math.abs(" + reading + ".getBoundingClientRect().top - " + top + ") < 2")
	d.until("document.activeElement.value === 'half a wo'")

	// A record has an address, also when it is not on the first page.
	d.fill("input[name=record]", "1\r")
	d.sees(".pinned pre", `"order": 90071992547409931,`)
	d.open(d.eval("location.href"))
	d.sees(".pinned dd", "paid")
	d.inspect("record")

	// A time is typed as it is shown, in the browser's zone.
	arrived := d.eval("document.querySelector('.pinned time').innerText")
	d.search("since", arrived)
	d.search("match", "0071992547")
	d.sees("header", "1 found")
	d.sink.WaitRequests(1)
	d.click("tr", "0071992547")
	d.doubleClick(".details button", "Replay")
	d.sees("dialog h2", "Replay 1 record?")
	d.doubleClick("dialog button", "Replay")
	d.sees(".toast", "Replayed 1 record")
	d.sink.WaitRequests(2)
	d.lacks("dialog", "")

	// A record that is not kept goes when it is replayed.
	d.hubd.Reload(d.config(fmt.Sprintf(dashboardInbox, "{forward: {url: SINK/once}, keep: false}")))
	d.click("button", "Clear")
	d.click("tr", `{"once":1}`)
	d.click(".details button", "Replay")
	d.confirm("Replay 1 record?", "Replayed 1 record")
	d.lacks("main", `"once"`)

	d.search("where", "order < 10")
	d.click("button", "Delete these")
	d.sees("dialog h2", "Delete 10 records?")
	d.hubd.Post(west, `{"order":-1}`, jsonType).Want(200)
	d.confirm("Delete 10 records?", "Deleted 10 records")
	d.sees("header", "1 found")
	d.sees("td", `{"order":-1}`)
	d.click(".tabs a", "Retained")
	d.search("where", "order == 7")
	d.click("tr", `{"order":7}`)
	d.sees(".details dt", "Deleted")
	if requests := d.sink.WaitRequests(3); len(requests) != 3 {
		t.Errorf("one forward and two replays made %d requests", len(requests))
	}
}

const dashboardHub = `
websub: {url: 'http://127.0.0.1/hub', topics: ['SINK/*'], allow_networks: [127.0.0.0/8]}
`

func checkRegistrations(t *testing.T, d *dashboard) {
	d.start("")
	reason := "the chat is down, for a reason that takes more words than any column has room for " + markupText
	d.sink.SetReply(testkit.Reply{Status: http.StatusServiceUnavailable, Body: reason})
	d.signIn()
	d.sees("h3", "Add a queue")
	d.inspect("empty")

	d.click("nav a", "Endpoints")
	d.sees("h3", "No endpoints")
	var endpoint string
	registration := `{"type":"deploy","tags":["ci","prod"],"description":"` + markupText + `"}`
	d.call("POST", "/endpoint", registration, 200).JSON(&endpoint)
	d.sees("td", markupText)
	if strings.Contains(d.eval("document.body.outerHTML"), endpoint) {
		t.Error("the page holds the endpoint's secret id")
	}
	d.inspect("endpoints")

	d.click("nav a", "Subscriptions")
	d.sees("h3", "No subscriptions")
	subscribe := func(id, eventType, path string) {
		const body = `{"type":%q,"description":"Tell the chat","handler":{"name":"pass-through","config":{"callback":%q}}}`
		d.call("PUT", "/subscription/"+id, fmt.Sprintf(body, eventType, d.sink.URL+path+"?key="+pageSecret), 200)
	}
	count := testkit.Size(8, 200)
	for i := range count {
		subscribe(fmt.Sprint("quiet-", i), "build", "/builds")
	}
	subscribe("the-last", "deploy", "/deploys")
	d.call("POST", "/publish/"+endpoint, `{"version":2}`, http.StatusNoContent)
	d.sees("tbody tr:first-child", reason)
	d.inspect("subscriptions")

	// The filter knows the status and the URL. Back returns to it, and to the link that was followed.
	const rows = "document.querySelectorAll('tbody tr').length"
	d.fill("input[name=filter]", "failing")
	d.until(rows + " === 1")
	d.fill("input[name=filter]", "/deploys")
	d.press("a.name", "the-last")
	d.sees("h1", "Failing")
	d.eval("history.back()")
	d.sees("a:focus", "the-last")
	d.until(rows + " === 1 && document.querySelector('input').value === '/deploys'")
	checkWebSub(d)
}

func checkWebSub(d *dashboard) {
	d.click("nav a", "WebSub")
	d.sees("h3", "The WebSub hub is off")
	d.hubd.Reload(d.config(dashboardHub))
	var last struct{ ID string }
	for _, feed := range []string{"a", "b", "c", "broken"} {
		body := `{"topic":"SINK/` + feed + `","callback":"SINK/reader?feed=` + feed + `&key=` + pageSecret + `"}`
		d.call("POST", "/api/websub/subscribers", strings.ReplaceAll(body, "SINK", d.sink.URL), 200).JSON(&last)
	}
	ping := "hub.mode=publish&hub.url=" + d.sink.URL + "/broken"
	d.hubd.Admin("POST", "/hub", ping, "Content-Type: application/x-www-form-urlencoded")
	d.sees("tbody tr:first-child", "Topic cannot be fetched")
	d.sees("tbody tr:first-child", last.ID)
	d.sees(".tile.bad", "1 topic")
	d.sees("td", "/reader?feed=b&key=***")
	d.inspect("websub")
	d.search("match", "feed=c")
	d.until("document.querySelectorAll('tbody tr').length === 1")
	d.sink.Respond(func(r testkit.Request) testkit.Reply {
		if r.URL.Path == "/c" || r.URL.Path == "/reader" {
			return testkit.Reply{Body: "the news"}
		}
		return testkit.Reply{Status: http.StatusServiceUnavailable}
	})
	d.click("button", "Resend")
	d.confirm("Send the latest content again?", "Sent the latest content")
	if lines := d.sink.WaitLines(1); lines[0] != "the news" {
		d.t.Errorf("the subscriber got %q", lines)
	}

	d.click("nav a", "Queues")
	d.sees("a.alert", "1 topic cannot be fetched")
	d.sees("a.alert", "the-last")
}
