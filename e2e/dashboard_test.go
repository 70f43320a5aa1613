package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
)

// TestDashboard runs each check in one browser: on a phone against one daemon, and at a desk
// against a cluster. The long form adds a desk with one daemon.
func TestDashboard(t *testing.T) {
	t.Parallel()
	browser, nats := startChromium(t), clustertest.Start(t)
	checks := map[string]func(*testing.T, *dashboard){
		"dead letters":  checkDeadLetters,
		"items":         checkWaitingAndDeliveredItems,
		"trouble":       checkTroubleIsShown,
		"inbox":         checkInbox,
		"registrations": checkRegistrations,
	}
	type setting struct {
		name  string
		width int64
		nats  string
	}
	settings := []setting{{"phone", phoneWidth, ""}, {"cluster", desktopWidth, nats.URL}}
	if testkit.Long() {
		settings = append(settings, setting{"desktop", desktopWidth, ""})
	}
	for _, setting := range settings {
		for name, check := range checks {
			t.Run(setting.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				check(t, &dashboard{tab: browser.newTab(t, setting.width), sink: testkit.NewSink(t), nats: setting.nats})
			})
		}
	}
	t.Run("cluster/nodes", func(t *testing.T) {
		t.Parallel()
		checkClusterNodes(t, &dashboard{tab: browser.newTab(t, phoneWidth), sink: testkit.NewSink(t), nats: nats.URL})
	})
	t.Run("sign in and out", func(t *testing.T) {
		t.Parallel()
		checkSignInAndOut(t, browser.newTab(t, phoneWidth))
	})
}

// markupText would run, or show as an element, if any page took it for markup.
const markupText = `<script>window.ran=1</script><img id=planted src=x onerror=window.ran=1>`

// pageSecret is given wherever a credential goes, and no page may hold it.
const pageSecret = "hush-hush"

// dashboard is a tab, the daemon that it shows, and that daemon's destination.
type dashboard struct {
	tab
	hubd *testkit.Daemon
	sink *testkit.Sink
	// nats is the URL of the cluster's server, or empty for a lone daemon.
	nats string
	// preamble starts each of the daemon's configurations.
	preamble string
}

// config completes a configuration, in which SINK stands for the destination's URL.
func (d *dashboard) config(text string) string {
	return d.preamble + strings.ReplaceAll(text, "SINK", d.sink.URL)
}

func (d *dashboard) start(config string) {
	d.t.Helper()
	d.preamble = "auth: {admin_token: " + clusterToken + "}\n"
	if d.nats != "" {
		d.preamble += fmt.Sprintf("cluster: {nats: [%q], name: %s, replicas: 1}\n", d.nats, rand.Text())
	}
	d.hubd = testkit.Start(d.t, d.config(config))
}

// call makes a request with the admin token, and requires the status.
func (d *dashboard) call(method, path, body string, status int) testkit.Response {
	d.t.Helper()
	return testkit.Do(d.t, method, d.hubd.URL+path, body, "Authorization: Bearer "+clusterToken).Want(status)
}

func (d *dashboard) publish(queue string, events ...string) {
	d.t.Helper()
	d.call("POST", "/queues/"+queue, strings.Join(events, "\n"), http.StatusAccepted)
}

// awaitCounts waits until a queue has so many waiting items and dead letters.
func (d *dashboard) awaitCounts(queue string, waiting, dead uint64) {
	d.t.Helper()
	testkit.EventuallyEqual(d.t, "the waiting and dead items of "+queue, [2]uint64{waiting, dead}, func() [2]uint64 {
		var status ctl.Queue
		d.call("GET", "/api/queues/"+queue, "", http.StatusOK).JSON(&status)
		counts := [2]uint64{0, status.Dead}
		for _, subqueue := range status.Subqueues {
			counts[0] += subqueue.Items
		}
		return counts
	})
}

// signIn follows the link that hubctl prints.
func (d *dashboard) signIn() {
	d.t.Helper()
	d.open(d.hubd.MustCtl("ui"))
	d.sees("#pulse", "Live")
	if url := d.eval("location.href"); url != d.hubd.URL+"/ui/" {
		d.t.Errorf("after signing in, the address is %s", url)
	}
}

// visit goes to an address such as /queues/logs, as a link would.
func (d *dashboard) visit(address string) {
	d.t.Helper()
	d.eval(fmt.Sprintf("location.hash = %q", address))
}

// search types into a field of the list's form, and presses Enter.
func (d *dashboard) search(field, text string) {
	d.t.Helper()
	d.sees("body:not(.paused) form.search", "")
	d.eval(visibleWith("button", "More filters") + "?.click()")
	d.fill("input[name="+field+"]", text+"\r")
}

// confirm requires the dialog to ask the question, says yes, and waits for the outcome.
func (d *dashboard) confirm(question, outcome string) {
	d.t.Helper()
	d.sees("dialog h2", question)
	d.click("dialog .primary", "")
	d.sees(".toast", outcome)
	d.lacks("dialog", "")
}

// inspect checks what must hold for every page.
func (d *dashboard) inspect(name string) {
	d.t.Helper()
	if d.eval(`window.ran ?? document.querySelector('#planted, main script')`) != "null" {
		d.t.Errorf("on the page %s, text became markup", name)
	}
	if strings.Contains(d.eval("document.body.outerHTML"), pageSecret) {
		d.t.Errorf("the page %s holds a secret:\n%.3000s", name, d.eval("document.body.innerText"))
	}
	if d.nats != "" {
		name = "cluster-" + name
	}
	d.fits(name)
}
