package e2e

import (
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestCheckLoadsCertificatesUnlessSecretsAreAbsent(t *testing.T) {
	t.Parallel()
	d := testkit.NewDaemon(t, "", testkit.WithFile("text.pem", "not a certificate"))
	file := d.WriteFile("checked.yaml", `tls: {cert_file: gone.pem, key_file: gone.key}
queues:
  - id: a
    url: https://127.0.0.1/
    tls_ca_file: text.pem
subscriptions:
  - {id: b, type: t, handler: {name: pass-through, config: {callback: "https://127.0.0.1/", tls_ca_file: gone.pem}}}
inbox: {senders: {c: {forward: {url: "https://127.0.0.1/", tls_cert_file: gone.pem, tls_key_file: gone.key}}}}
auth: {admin_token: a-token-of-some-length}
cluster: {nats: ["nats://127.0.0.1:1"], credentials_file: gone.creds}
`)
	r := testkit.Hubd(t, "check", "--config", file)
	for _, want := range []string{
		":1: tls: cannot load", ":5: queues[0].tls_ca_file: ", "text.pem holds no PEM",
		":7: subscriptions[0].handler.config.tls_ca_file: ",
		":8: inbox.senders.c.forward.tls_cert_file: ", ":10: cluster.credentials_file: ",
	} {
		if r.Code != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("no %q in %+v", want, r)
		}
	}
	if r := testkit.Hubd(t, "check", "--config", file, "--no-secrets"); r.Code != 0 {
		t.Errorf("%+v", r)
	}
}

func TestAFileWithoutItsFlagGetsAdvice(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"hub.yaml"}, {"check", "hub.yaml"}} {
		if r := testkit.Hubd(t, args...); r.Code != 1 || !strings.Contains(r.Stderr, "--config FILE") {
			t.Errorf("%v: %+v", args, r)
		}
	}
}

func TestAScriptThatIsNotUTF8IsRefused(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "")
	file := d.WriteFile("my script.js", "function(s, p, data) { publish('caf\xe9', p, data) }")
	r := d.Ctl("subscription", "add", "--type", "t", "--script", file)
	if r.Code != 1 || !strings.Contains(r.Stderr, "my script.js is not UTF-8") {
		t.Errorf("%+v", r)
	}
}

func TestALongDrainSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.SetStatus(503)
	d := testkit.Start(t, queueConfig(sink.URL, "format: ndjson"))
	d.Publish("q", "{}")
	drain := d.CtlCommand("drain", "q").Start(t)
	testkit.Eventually(t, "the note", func() bool { return strings.Contains(drain.Stderr.String(), "note: q: HTTP 503") })
	sink.SetStatus(200)
	testkit.Eventually(t, "the end", func() bool { return drain.Stdout.String() == "q: empty\n" })
}
