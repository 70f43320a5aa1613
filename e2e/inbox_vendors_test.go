package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// vendorScript signs or verifies each request on its standard input with the vendor's own library.
const vendorScript = `
const {Webhook: Svix} = require("svix"), {Webhook: Standard} = require("standardwebhooks");
const stripe = require("stripe")("unused").webhooks, twilio = require("twilio/lib/webhooks/webhooks");
const octokit = import(process.env.NODE_PATH + "/@octokit/webhooks-methods/dist-node/index.js");
const url = r => "https://hub.example.org/hooks/" + r.sender + (r.query ? "?" + r.query : "");
const fields = r => Object.fromEntries(new URLSearchParams(r.body));
const timed = (Library, prefix) => ({
  sign(r) {
    const now = new Date(), signature = new Library(r.secret).sign("msg_1", now, r.body);
    return {[prefix + "id"]: "msg_1", [prefix + "timestamp"]: String(Math.floor(now / 1000)),
      [prefix + "signature"]: signature};
  },
  verify: r => new Library(r.secret).verify(r.body, r.headers),
});
const vendors = {
  github: {
    sign: async r => ({"x-hub-signature-256": await (await octokit).sign(r.secret, r.body), "x-github-event": "push"}),
    verify: async r => (await octokit).verify(r.secret, r.body, r.headers["x-hub-signature-256"]),
  },
  stripe: {
    sign: r => ({"stripe-signature": stripe.generateTestHeaderString({payload: r.body, secret: r.secret})}),
    verify: r => stripe.constructEvent(r.body, r.headers["stripe-signature"], r.secret),
  },
  svix: timed(Svix, "svix-"),
  standard: timed(Standard, "webhook-"),
  sms: {
    sign: r => ({"x-twilio-signature": twilio.getExpectedTwilioSignature(r.secret, url(r), fields(r)),
      "content-type": "application/x-www-form-urlencoded"}),
    verify: r => twilio.validateRequest(r.secret, r.headers["x-twilio-signature"], url(r), fields(r)),
  },
  voice: {
    sign(r) {
      r.query = "bodySHA256=" + twilio.getExpectedBodyHash(r.body);
      return {"x-twilio-signature": twilio.getExpectedTwilioSignature(r.secret, url(r), {})};
    },
    verify: r => twilio.validateRequestWithBody(r.secret, r.headers["x-twilio-signature"], url(r), r.body),
  },
};
(async () => {
  const requests = JSON.parse(require("fs").readFileSync(0, "utf8"));
  for (const r of requests) {
    if (!r.headers) r.headers = await vendors[r.sender].sign(r);
    try { r.valid = !!await vendors[r.sender].verify(r); } catch { r.valid = false; }
  }
  console.log(JSON.stringify(requests));
})();
`

// vendorRequest is a request for vendorScript, which signs one that has no Headers.
type vendorRequest struct {
	Sender  string            `json:"sender"`
	Secret  string            `json:"secret"`
	Query   string            `json:"query"`
	Body    string            `json:"body"`
	Headers map[string]string `json:"headers"`
	Valid   bool              `json:"valid"`
}

func askVendors(t *testing.T, requests []vendorRequest) (answers []vendorRequest) {
	t.Helper()
	for _, name := range []string{"@octokit/webhooks-methods", "standardwebhooks", "stripe", "svix", "twilio"} {
		testkit.NeedNodeModule(t, name)
	}
	input, _ := json.Marshal(requests)
	r := testkit.Command{
		Path: testkit.Need(t, "node"), Args: []string{"-e", vendorScript},
		Env: []string{"NODE_PATH=" + os.Getenv("BULKHUB_NODE_MODULES")}, Stdin: strings.NewReader(string(input)),
	}.Run(t)
	if err := json.Unmarshal([]byte(r.Stdout), &answers); err != nil {
		t.Fatalf("%v: %+v", err, r)
	}
	return answers
}

func (r vendorRequest) sendTo(d *testkit.Daemon) testkit.Response {
	var headers []string
	for name, value := range r.Headers {
		headers = append(headers, name+": "+value)
	}
	return d.Post("/hooks/"+r.Sender+"?"+r.Query, r.Body, headers...)
}

func receivedAs(sender, secret string, got testkit.Request, valid bool) vendorRequest {
	headers := map[string]string{}
	for name := range got.Header {
		headers[strings.ToLower(name)] = got.Header.Get(name)
	}
	return vendorRequest{sender, secret, got.URL.RawQuery, got.Body, headers, valid}
}

const (
	oldVendorSecret = "whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQgb2xk"
	newVendorSecret = "whsec_bmV3IG5ldyBuZXcgbmV3IG5ldyBuZXcgbmV3"
)

var vendorSchemes = map[string]string{
	"github": "github", "stripe": "stripe", "svix": "standard", "standard": "standard",
	"sms":   "twilio, url: 'https://hub.example.org/hooks/sms'",
	"voice": "twilio, url: 'https://hub.example.org/hooks/voice'",
}

// vendorConfig forwards every vendor's webhooks to /SENDER, and sends their events, signed, to /customer.
func vendorConfig(to string, secrets ...string) string {
	list := "[" + strings.Join(secrets, ", ") + "]"
	config := fmt.Sprintf(`
subscriptions:
  - id: customer
    type: vendor
    handler: {name: pass-through, config: {callback: %s/customer, sign_secret: %s, retry: {min: 10ms, max: 50ms}}}
inbox:
  senders:
`, to, list)
	for sender, scheme := range vendorSchemes {
		config += fmt.Sprintf(`    %s:
      verify: {scheme: %s, secret: %s}
      publish: {type: vendor}
      forward: {url: %s/%[1]s, retry: {min: 10ms, max: 50ms}}
`, sender, scheme, list, to)
	}
	return config
}

func TestInboxRotatesSecretsWithTheVendorsOwnLibraries(t *testing.T) {
	t.Parallel()
	var unsigned []vendorRequest
	for _, secret := range []string{oldVendorSecret, newVendorSecret} {
		for sender := range vendorSchemes {
			body := `{"id":"evt_1", "type":"paid", "text":"é"}`
			if sender == "sms" {
				body = "To=%2B15550100&Body=caf%C3%A9+%26+tea"
			}
			unsigned = append(unsigned, vendorRequest{Sender: sender, Secret: secret, Body: body})
		}
	}
	signed, app := askVendors(t, unsigned), testkit.NewSink(t)
	d := testkit.Start(t, vendorConfig(app.URL, oldVendorSecret))
	accepted := 0
	send := func(secret string, status int) {
		for _, r := range signed {
			if r.Secret == secret && r.sendTo(d).Want(status).Status == http.StatusOK {
				accepted++
			}
		}
	}
	// Each phase ends with a new receiver's view of what was delivered in it.
	var checks []vendorRequest
	delivered := 0
	deliver := func(secrets ...string) {
		app.SetStatus(http.StatusOK)
		app.WaitLines(2 * accepted)
		taken := slices.DeleteFunc(app.Requests(), func(r testkit.Request) bool { return r.Status != http.StatusOK })
		app.SetStatus(http.StatusUnauthorized)
		for _, got := range taken[delivered:] {
			for _, secret := range []string{oldVendorSecret, newVendorSecret} {
				if got.URL.Path == "/customer" {
					checks = append(checks, receivedAs("standard", secret, got, slices.Contains(secrets, secret)))
				} else {
					checks = append(checks, receivedAs(got.URL.Path[1:], secret, got, secret == secrets[0]))
				}
			}
		}
		delivered = len(taken)
	}
	send(oldVendorSecret, http.StatusOK)
	send(newVendorSecret, http.StatusUnauthorized)
	deliver(oldVendorSecret)

	send(oldVendorSecret, http.StatusOK)
	d.WriteConfig(vendorConfig(app.URL, newVendorSecret, oldVendorSecret))
	d.Restart()
	send(oldVendorSecret, http.StatusOK)
	send(newVendorSecret, http.StatusOK)
	deliver(newVendorSecret, oldVendorSecret)

	send(oldVendorSecret, http.StatusOK)
	d.WriteConfig(vendorConfig(app.URL, newVendorSecret))
	d.Restart()
	send(oldVendorSecret, http.StatusUnauthorized)
	send(newVendorSecret, http.StatusOK)
	deliver(newVendorSecret)

	for i, answer := range askVendors(t, checks) {
		if answer.Valid != checks[i].Valid {
			t.Errorf("the library's verdict is wrong in %+v", answer)
		}
	}
	if records := inboxPage(d, ""); len(records) != accepted || len(checks) != 4*accepted {
		t.Errorf("%d webhooks left %d records and %d deliveries", accepted, len(records), len(checks)/2)
	}
}

type githubExamples []struct {
	Name     string
	Examples []json.RawMessage
}

func TestInboxRoutesEveryGitHubExampleByItsEvent(t *testing.T) {
	t.Parallel()
	module := testkit.NeedNodeModule(t, "@octokit/webhooks-examples")
	data, err := os.ReadFile(filepath.Join(module, "api.github.com", "index.json"))
	var kinds githubExamples
	if err != nil || json.Unmarshal(data, &kinds) != nil || len(kinds) < 50 {
		t.Fatalf("there are %d kinds of example (%v)", len(kinds), err)
	}
	app := testkit.NewSink(t)
	config := "inbox: {senders: {github: " +
		"{verify: {scheme: github, secret: s3cret}, publish: {type: github}, keep: false}}}\nsubscriptions:\n"
	for _, kind := range kinds {
		config += fmt.Sprintf("- {id: %s, type: github, tags: ['event:%[1]s'], "+
			"handler: {name: pass-through, config: {callback: %s/%[1]s}}}\n", kind.Name, app.URL)
	}
	d, sent := testkit.Start(t, config), 0
	for range 2 {
		for _, kind := range kinds {
			for n, example := range kind.Examples {
				d.Post("/hooks/github", string(example), "X-Hub-Signature-256: sha256="+inboxMAC("s3cret", string(example)),
					"X-GitHub-Event: "+kind.Name, fmt.Sprint("X-GitHub-Delivery: ", kind.Name, n)).Want(http.StatusOK)
				sent++
			}
		}
	}
	ids, distinct := map[string][]string{}, map[string]bool{}
	for _, got := range app.WaitRequests(sent) {
		id := got.Header.Get("Webhook-Id")
		ids[got.URL.Path[1:]] = append(ids[got.URL.Path[1:]], id)
		distinct[id] = true
	}
	for _, kind := range kinds {
		got, n := ids[kind.Name], len(kind.Examples)
		if len(got) != 2*n || !slices.Equal(got[:n], got[n:]) {
			t.Errorf("the %d examples of %s, sent twice, have the ids %v", n, kind.Name, got)
		}
	}
	if len(distinct) != sent/2 {
		t.Errorf("%d examples have %d ids", sent/2, len(distinct))
	}
	wantInbox(t, d, "", "[]")
	t.Logf("%d examples of %d kinds", sent/2, len(kinds))
}
