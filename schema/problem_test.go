package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// mistake is a file with one problem. hunter2 stands for a secret, wherever it lands.
type mistake struct{ text, want string }

var mistakes = []mistake{
	{oneQueue("max_itmes: 5"), "f:4: queues[0].max_itmes: unknown key; did you mean max_items?"},
	{oneQueue("maxItems: 5"), "did you mean max_items?"},
	{"queues:\n- id: a\n  ulr: http://a", "f:3: queues[0].ulr: unknown key; did you mean url?"},
	{"url: http://a", "f:1: url: unknown key; it belongs in an entry of queues"},
	{"\nqueues:\n- id: a", "f:3: queues[0].url: is required"},
	{"queues:\n- {id: a, url: 'hunter2@a'}", "f:2: queues[0].url: must be an http"},
	{"queues:\n- {id: a, url: 'http://u:hunter2/x@a'}", "percent-encode"},
	{"queues:\n- {id: a.2, url: 'http://a'}", "queues[0].id: must be up to 128"},
	{"queues: {id: a}", "f:1: queues: must be a list"},
	{"queues: [hunter2]", "queues[0]: must be a mapping"},
	{"- a", "f:1: must be a mapping"},
	{oneQueue("timeout: 1", "timeout: 2"), "f:5: queues[0].timeout: is already set on line 4"},
	{oneQueue("format: hunter2"), "must be one of ndjson, jsonarray, custom, elasticsearch"},
	{oneQueue("concurrency: 257"), "must be at least 1 and at most 256"},
	{oneQueue("max_items: 0"), "must be at least 1"},
	{oneQueue("max_items: 1.5"), "must be a whole number"},
	{oneQueue("timeout: -1"), "must be at least 0s"},
	{oneQueue("timeout: 1e30"), "must be a number of seconds"},
	{oneQueue("timeout: NaN"), "must be a number of seconds"},
	{oneQueue("retry: {min: 0}"), "retry.min: must be more than 0s"},
	{oneQueue("retry: {min: 1m}"), "is longer than retry.max, which is 30s"},
	{oneQueue("max_size: 1,5MiB"), "must be a number of bytes"},
	{oneQueue("min_items: 2"), "f:4: queues[0].min_items: is more than max_items, which is 1"},
	{oneQueue("min_items: 2", "max_items: many"), "f:5: queues[0].max_items: must be a whole"},
	{oneQueue("index: logs"), "needs format: elasticsearch"},
	{oneQueue("format: elasticsearch", "index: Logs-%y"), "must be a lower-case index name"},
	{oneQueue("password: hunter2"), "password: needs username"},
	{oneQueue("tls_cert_file: a"), "needs tls_key_file"},
	{oneQueue("sign_secret: hunter2"), "must be whsec_"},
	{oneQueue("aws_sigv4: us-east-1"), "must be aws:amz:REGION:SERVICE"},
	{oneQueue("username: u", "oauth2: {token_url: 'http://t', client_id: a, client_secret: hunter2}"), "cannot go with"},
	{oneQueue("headers:", "- Bearer hunter2"), `f:5: queues[0].headers[0]: must be "Name: value"`},
	{oneQueue(`headers: ["Bearer hunter2: x"]`), "a header's name"},
	{oneQueue(`headers: {A: "hunter2\nB: c"}`), "headers.A: a header's value may not hold a line break"},
	{"queues:\n- {id: a, url: 'http://a/_bulk', subscribe: {type: t}}", "subscribe: this queue takes _bulk action lines"},
	{
		oneQueue() + "subscriptions:\n- {id: Q, type: t, handler: {name: x}}",
		"f:6: subscriptions[0].id: has the same id as queues[0] on line 2",
	},
	{
		"queues: [{id: inbox.A, url: 'http://a'}]\ninbox: {senders: {a: {forward: {url: 'http://a'}}}}",
		"f:2: inbox.senders.a.forward: has the same id",
	},
	{"endpoints: [{id: a, type: t}, {id: a, type: t}]", "endpoints[1].id: has the same id"},
	{"endpoints: [{id: a, type: t, tags: ['']}]", "tags[0]: is empty"},
	{"inbox: {senders: {a/b: {}}}", "the name must be"},
	{"inbox: {senders: {1: {forward: {url: 'http://a'}}}}", "would be named inbox.1"},
	{"inbox: {senders: {a: {forward: {url: 'http://a', max_items: 2}}}}", "max_items: cannot be set here"},
	{"inbox: {senders: {a: {forward: {url: 'http://a/_bulk'}}}}", "no _bulk body"},
	{"inbox: {senders: {a: {verify: {scheme: github}}}}", "verify.secret: is required"},
	{"inbox: {senders: {a: {verify: {scheme: standard, secret: hunter2}}}}", "whsec_"},
	{"websub: {url: 'http://h', topics: []}", "topics: must list at least 1"},
	{"websub: {url: 'http://h', topics: [a], allow_networks: [lan]}", "must be an IP address"},
	{"websub: {url: 'http://h', topics: [a], lease: {default: 5}}", "must be between"},
	{"cluster: {nats: ['nats://n']}", "f:1: cluster: needs auth.admin_token"},
	{"max_request_size: 2GiB", "at most 1.0 GiB"},
	{"listen: 7000", "must be HOST:PORT"},
	{"public_listen: 127.0.0.1:7000", "must differ from listen"},
	{"fsync: hunter2", "must be true or false"},

	{"auth:\n  admin_token: hunter2${UNSET}", "f:2: auth.admin_token: the environment variable UNSET is not set"},
	{"auth:\n  admin_token: ${EMPTY}", "its reference is empty"},
	{"auth:\n  admin_token: ${hunter2", "a reference is ${NAME}"},
	{"auth:\n  admin_token: ${A:-hunter2}", "a reference is ${NAME}"},
	{"auth:\n  admin_token: ${file:/no/such}", "cannot read /no/such: no such file"},
	{"auth:\n  admin_token: *hunter2", "f:2: a value that starts with *"},
	{"auth:\n  admin_token: &hunter2", "put a value that starts with ! or & in quotes"},
	{"auth:\n  admin_token: !hunter2", "put a value that starts with ! or & in quotes"},
	{"auth:\n  admin_token: ! hunter2", "put a value that starts with ! or & in quotes"},
	{oneQueue("where: ! (a == 1)"), "f:4: queues[0].where: YAML does not read this as text"},
	{"endpoints: [{description: größe, id: e, type: t, where: ! ok}]", "endpoints[0].where: YAML does not read this"},
	{"fsync: true\r\nendpoints:\r\n- id: e\r\n  type: t\r\n  where:\r\n    ! ok\r\n", "where: YAML does not read this"},
	{oneQueue("set: {env:prod}"), "f:4: queues[0].set: has a key with no value"},
	{oneQueue("set: {tags: a, b}"), "f:4: queues[0].set: has a key with no value"},
	{oneQueue("set: {labels: {env:prod}}"), "queues[0].set.labels: has a key with no value"},
	{oneQueue("remove:", "- password, token"), "f:5: queues[0].remove[0]: \"password, token\" is not the path"},
	{"auth:\n  admin_token: @hunter2", "f:2: not valid YAML"},
	{"auth: {admin_token:hunter2}", "auth: has a key with no value"},
	{"auth: {admin_token: a,hunter2}", "auth: has a key with no value"},
	{"auth:\n  admin_token:hunter2", "f:1: auth: must be a mapping"},
	{"\nauth: {admin_token: ${A}}", "f:2: inside { } or [ ], a reference needs quotes"},

	{"queues:\n\t- id: a", "f:2: this line is indented with a tab"},
	{"queues:\n  - id: a\n\turl: b", "f:3: this line is indented with a tab"},
	{"fsync: true\n# caf\xe9\n", "f:2: this line is not UTF-8"},
	{"f\x00s\x00", "f:1: this line holds a control character"},
	{"auth:\n\u00a0\u00a0admin_token: hunter2", "f:2: this line has a no-break space"},
	{"auth:\n  admin_token:\u00a0hunter2", "f:2: this line has a no-break space"},
	{"```yaml\nfsync: true\n```", "f:1: this line is a Markdown fence"},
	{"fsync: true\n---\nfsync: false", "f:2: a second YAML document"},
	{"queues: &a [*a]", "inside its own anchor"},
	{aliasBomb(), "with its aliases written out"},
	{"a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "32 levels"},
}

func aliasBomb() string {
	text := "a0: &a0 [x]\n"
	for i := range 25 {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i+1, i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return text
}

func TestMistakes(t *testing.T) {
	t.Setenv("EMPTY", "")
	wantMistakes(t, mistakes)
}

func wantMistakes(t *testing.T, mistakes []mistake) {
	t.Helper()
	for _, m := range mistakes {
		_, err := Parse([]byte(m.text), "f", Options{})
		ps, _ := errors.AsType[Problems](err)
		named := len(ps) == 1 && strings.Contains(err.Error(), m.want)
		if !named || strings.Contains(err.Error(), "hunter2") || !fault.Is(err, fault.Invalid) {
			t.Errorf("%.200q\ngot  %v\nwant %s", m.text, err, m.want)
		}
	}
}

func TestEveryProblemIsListedInOrder(t *testing.T) {
	_, err := Parse([]byte(oneQueue("min_items: 2", "timeout: soon")+"lisen: a\n"), "f", Options{})
	var got []string
	for _, p := range err.(Problems) { //nolint:errorlint // The type itself is promised.
		got = append(got, fmt.Sprint(p.Line, " ", p.Key))
	}
	equal(t, got, []string{"4 queues[0].min_items", "5 queues[0].timeout", "6 lisen"})
}

func TestUnreadableFiles(t *testing.T) {
	big := write(t, t.TempDir()+"/big", strings.Repeat("#", maxFileSize+1))
	for file, want := range map[string]string{
		"absent.yaml": "no such file", "testdata": "is a directory", big: "larger than 8 MiB",
	} {
		_, err := Load(file, Options{})
		if err == nil || !strings.HasPrefix(err.Error(), file) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestNoSecrets(t *testing.T) {
	text := `auth: {admin_token: "${file:absent}"}
cluster: {nats: ["${UNSET}"], replicas: "${UNSET}"}
queues:
  - {id: a, url: "${UNSET}", min_items: 5, sign_secret: "${UNSET}", headers: ["${UNSET}"], tls_verify: "${UNSET}"}
  - {id: b, url: "http://b", min_items: 5, max_items: "${UNSET}", format: "${UNSET}", index: logs}
`
	c := must(Parse([]byte(text), "", Options{NoSecrets: true}))
	equal(t, c.Queues[0].URLs[0], "${UNSET}")
	if _, err := Parse([]byte(text+"fsync: 3"), "", Options{NoSecrets: true}); err == nil {
		t.Error("a mistake beside the references went unseen")
	}
}

func FuzzParse(f *testing.F) {
	for _, m := range mistakes {
		f.Add([]byte(m.text))
	}
	f.Add(must(os.ReadFile("../config.example.yaml")))
	f.Fuzz(func(t *testing.T, data []byte) {
		// NoSecrets keeps made-up references from reading this machine's files.
		c, err := Parse(data, "f", Options{NoSecrets: true})
		if ps, _ := errors.AsType[Problems](err); (c == nil) != (len(ps) > 0) {
			t.Fatalf("config %v with error %v", c, err)
		}
		if c == nil || strings.Contains(fmt.Sprint(c.Queues), "${") {
			return
		}
		for _, q := range c.Queues {
			if CheckID(q.ID) != nil || q.Concurrency < 1 || q.MaxItems < 1 || q.Retry.Min <= 0 || q.Timeout < 0 {
				t.Fatalf("took %+v", q)
			}
		}
		for _, s := range c.Subscriptions {
			if s.Handler.Config != nil && !json.Valid(s.Handler.Config) {
				t.Fatalf("not JSON: %s", s.Handler.Config)
			}
		}
		c.Secrets()
	})
}

func FuzzParseDelivery(f *testing.F) {
	f.Add([]byte(`{"headers":["A: b"],"retry":{"min":1},"path":"a","tls_ca_file":"b","aws_sigv4":"aws:amz:a:b"}`))
	f.Fuzz(func(t *testing.T, keys []byte) {
		q, err := ParseDelivery("s", "http://app", keys, false)
		usesFiles := q.Path+q.TLSCAFile+q.TLSCertFile+q.TLSKeyFile != ""
		usesIdentity := q.AWSSigV4 != "" && q.Username == ""
		if err == nil && (usesFiles || usesIdentity || q.MaxItems != 1) {
			t.Fatalf("took %+v", q)
		}
	})
}
