package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestInboxForwardsABacklogUnderANewSecret(t *testing.T) {
	t.Parallel()
	app := testkit.NewSink(t)
	app.Respond(func(r testkit.Request) testkit.Reply {
		if r.Header.Get("X-Hub-Signature-256") != "sha256="+inboxMAC("new", r.Body) {
			return testkit.Reply{Status: http.StatusUnauthorized}
		}
		return testkit.Reply{}
	})
	const config = "inbox: {senders: {github: {verify: {scheme: github, secret: %s}, forward: {url: %q}}}}"
	d := testkit.Start(t, fmt.Sprintf(config, "old", app.URL))
	d.Post("/hooks/github", "1", "X-Hub-Signature-256: sha256="+inboxMAC("old", "1")).Want(200)
	app.WaitRequests(1)
	d.Reload(fmt.Sprintf(config, "new", app.URL))
	d.Post("/hooks/github", "2", "X-Hub-Signature-256: sha256="+inboxMAC("new", "2")).Want(200)
	d.MustCtl("inbox", "replay", "1")
	if got := app.WaitLines(3); !slices.Equal(got, []string{"1", "2", "1"}) {
		t.Errorf("got %q", got)
	}
}

func TestInboxNeverStoresAHeaderThatIsTheSecret(t *testing.T) {
	t.Parallel()
	const secret = "the-secret-itself"
	app, events := testkit.NewSink(t), testkit.NewSink(t)
	app.SetReply(testkit.Reply{Status: http.StatusBadRequest, Body: "bad token " + secret})
	d := testkit.Start(t, fmt.Sprintf(`
queues: [{id: events, url: %q, subscribe: {type: lab, tags: ["event:Push Hook"]}}]
inbox:
  senders:
    lab: {verify: {scheme: gitlab, secret: %[3]s}, forward: {url: %[2]q}, publish: {type: lab}}
    own: {verify: {scheme: token, header: authorization, prefix: "Bearer ", secret: %[3]s}, forward: {url: %[2]q}}
`, events.URL, app.URL, secret))
	d.Post("/hooks/lab", "{}", "X-Gitlab-Token: wrong").Want(401, "X-Gitlab-Token")
	d.Post("/hooks/own", "{}").Want(401, "Authorization")
	d.Post("/hooks/lab", "{}", "X-Gitlab-Token: "+secret, "X-Gitlab-Event: Push Hook").Want(200)
	app.WaitRequests(1)
	d.Post("/hooks/own", "{}", "Authorization: Bearer "+secret).Want(200)
	got := app.WaitRequests(2)
	if got[0].Header.Get("X-Gitlab-Token") != secret || got[1].Header.Get("Authorization") != "Bearer "+secret {
		t.Errorf("forwarded with %v and %v", got[0].Header, got[1].Header)
	}
	events.WaitLines(1)
	d.WaitCount("inbox.lab", 0)
	d.WaitCount("inbox.own", 0)
	shown := d.MustCtl("inbox", "list", "--json") + d.MustCtl("dead", "list", "inbox.lab", "--json") + d.Logs()
	if strings.Contains(shown, secret) || strings.Count(shown, `"verified":true`) < 2 {
		t.Errorf("got %s", shown)
	}
	d.Kill()
	_ = filepath.WalkDir(d.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(secret)) {
			t.Errorf("%s has the secret", path)
		}
		return nil
	})
}

func TestInboxAnswersAHandshakeAndStoresNothing(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, `
inbox:
  senders:
    meta:
      verify: {scheme: hmac, secret: s3cret, header: X-Signature, prefix: "sha256="}
      handshake: {echo: hub.challenge, require: {hub.verify_token: t0ken}}
    graph: {handshake: {echo: validationToken}}
`)
	const meta = "/hooks/meta?hub.verify_token=t0ken&hub.challenge="
	for _, r := range []testkit.Response{d.Get(meta + "%3Cb%3E+1"), d.Post("/hooks/graph?validationToken=%3Cb%3E+1", "")} {
		plain := strings.HasPrefix(r.Header.Get("Content-Type"), "text/plain")
		if r.Want(200).Body != "<b> 1" || !plain || r.Header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("got %q with %v", r.Body, r.Header)
		}
	}
	d.Get("/hooks/meta?hub.challenge=1").Want(403, "hub.verify_token")
	d.Get("/hooks/meta?hub.challenge=1&hub.verify_token=wrong").Want(403)
	d.Get(meta+strings.Repeat("x", 1025)).Want(400, "1024")
	d.Post(meta+"1", "{}").Want(401, "X-Signature")
	wantInbox(t, d, "", "[]")
	d.Post(meta+"1", "{}", "X-Signature: sha256="+inboxMAC("s3cret", "{}")).Want(200)
	wantInbox(t, d, "", "[1]")
}

func TestInboxTakesTheEventAndTheIDFromWhereItIsTold(t *testing.T) {
	t.Parallel()
	paid := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
subscriptions: [{id: paid, type: shop, tags: ["event:paid"], handler: {name: pass-through, config: {callback: %q}}}]
inbox: {senders: {shop: {publish: {type: shop, event_from: kind, id_from: delivery.id}}}}
`, paid.URL))
	const first = `{"kind":"paid","delivery":{"id":1}}`
	const form = "Content-Type: application/x-www-form-urlencoded"
	d.Post("/hooks/shop", first).Want(200)
	d.Post("/hooks/shop", first).Want(200)
	d.Post("/hooks/shop", `{"kind":"paid","delivery":{"id":1},"other":true}`).Want(200)
	d.Post("/hooks/shop", `{"kind":"sent"}`+"\n"+`{"kind":"paid"}`+"\n"+`{"kind":{}}`).Want(200)
	d.Post("/hooks/shop", "kind=paid&delivery[id]=2", form).Want(200)
	d.Post("/hooks/shop", "kind=paid&delivery[id]=2", form).Want(200)
	var ids []string
	var firstWithID []int
	for _, r := range paid.WaitRequests(6) {
		ids = append(ids, r.Header.Get("Webhook-Id"))
		firstWithID = append(firstWithID, slices.Index(ids, ids[len(ids)-1]))
	}
	if !slices.Equal(firstWithID, []int{0, 0, 2, 3, 4, 4}) || paid.Requests()[3].Body != `{"kind":"paid"}` {
		t.Errorf("got the ids %q for %q", ids, paid.Lines())
	}
}

func TestAMultipartFormIsAnEvent(t *testing.T) {
	t.Parallel()
	events := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
queues: [{id: events, url: %q, subscribe: {type: mail}}]
endpoints: [{id: mail, type: mail}]
inbox: {senders: {mail: {publish: {type: mail}}}}
`, events.URL))
	const body = "--B\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n" +
		"--B\r\nContent-Disposition: form-data; name=f; filename=a.jpg\r\nContent-Type: image/jpeg\r\n\r\n\xff\xd8\xff\r\n" +
		"--B--\r\n"
	const want = `{"a":"1","f":{"filename":"a.jpg","content_type":"image/jpeg","base64":"/9j/"}}`
	d.Post("/hooks/mail", body, "Content-Type: multipart/form-data; boundary=B").Want(200)
	d.Admin(http.MethodPost, "/publish/mail", body, "Content-Type: multipart/form-data; boundary=B").Want(204)
	if got := events.WaitLines(2); !slices.Equal(got, []string{want, want}) {
		t.Errorf("got %q", got)
	}
}

func TestAForwardToAFullInboxIsRetried(t *testing.T) {
	t.Parallel()
	far := testkit.Start(t, "inbox: {max_size: 1}")
	near := testkit.Start(t, fmt.Sprintf("inbox: {senders: {shop: {forward: {url: %s/hooks/shop}}}}", far.URL))
	near.Post("/hooks/shop", "order").Want(200)
	testkit.Eventually(t, "a refusal", func() bool {
		return strings.Contains(near.MustCtl("status", "inbox.shop"), "max_size")
	})
	far.Reload("inbox:\n")
	near.MustCtl("start", "inbox.shop")
	testkit.EventuallyEqual(t, "the far inbox", "[1]", func() string { return inboxIDs(far, "") })
}
