package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse([]byte(text), "/srv/hub.yaml", Options{})
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func write(t *testing.T, file, text string) string {
	t.Helper()
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// oneQueue is a file whose further queue keys start on line 4.
func oneQueue(keys ...string) string {
	return "queues:\n  - id: q\n    url: http://localhost/in\n    " + strings.Join(keys, "\n    ") + "\n"
}

func TestDefaults(t *testing.T) {
	c := parse(t, oneQueue())
	c.origin = origin{}
	want := Queue{
		ID: "q", URLs: Strings{"http://localhost/in"}, Concurrency: 1, WhenFull: "refuse", OnInvalid: "refuse",
		MaxItems: 1, MinItems: 1, MaxBytes: 5 << 20, OnReject: "dead_letter",
		Retry:  Retry{Min: 250 * time.Millisecond, Max: 30 * time.Second},
		Format: NDJSON, Compression: "none", DocumentID: AutoID,
		Timeout: 120 * time.Second, ConnectTimeout: 10 * time.Second, TLSVerify: true,
	}
	equal(t, *c, Config{
		Listen: "127.0.0.1:7000", DataDir: "/srv/hub-data", ControlSocket: "/srv/hub-data/hubd.sock",
		MaxRequestSize: 100 << 20, Fsync: true, Queues: []Queue{want}, File: "/srv/hub.yaml",
	})
	equal(t, DefaultQueue("q", want.URLs[0]), want)
	equal(t, DefaultQueue("q", "http://localhost/_bulk/").MaxItems, 1000)
	equal(t, Default().DataDir, must(filepath.Abs("hub-data")))

	for _, empty := range []string{
		"", "# nothing\n", "---\n", "{}", "queues:\nlisten: ''\ntls: {cert_file: ''}\nauth:\n---\n",
	} {
		equal(t, parse(t, empty).Listen, "127.0.0.1:7000")
	}
	equal(t, must(Parse(nil, "/etc/bulkhub/hub.yaml", Options{})).DataDir, "/var/lib/bulkhub")
	equal(t, must(Parse(nil, "/etcetera/hub.yaml", Options{})).DataDir, "/etcetera/hub-data")
	equal(t, must(Parse([]byte("data_dir: ./hub-data"), "/etc/hub.yaml", Options{})).DataDir, "/etc/hub-data")
}

func TestHalonQueues(t *testing.T) {
	qs := must(Load("testdata/halon.yaml", Options{})).Queues
	mail := DefaultQueue("mail", "https://localhost:9243/_bulk")
	mail.Path = must(filepath.Abs("testdata/spool/shared.jlog"))
	mail.Concurrency, mail.MaxItems, mail.Timeout, mail.TLSVerify = 3, 200, 45*time.Second, false
	equal(t, qs[0], mail)
	equal(t, []any{qs[1].Path, qs[1].MaxItems, qs[1].DocumentID, qs[1].Password}, []any{mail.Path, 1000, "none", "0123"})
	equal(t, qs[1].Headers, http.Header{"X-Amz-Content-Sha256": {"UNSIGNED-PAYLOAD"}})
	equal(t, []any{qs[2].Format, qs[2].MaxInterval, qs[2].Preamble}, []any{Custom, 15 * time.Second, "när,to\n"})
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	clean := string(must(os.ReadFile("testdata/halon.yaml")))
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"BOM":             "\ufeff" + clean,
		"CRLF":            crlf,
		"UTF-16LE":        must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"UTF-16BE":        must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"blank lines":     strings.ReplaceAll(clean, "\n", "  \n\n"),
		"tab after colon": strings.ReplaceAll(clean, "url: ", "url:\t"),
		"quoted numbers":  regexp.MustCompile(`(?m): (\d+|false)$`).ReplaceAllString(clean, `: "$1"`),
		"unquoted strings": strings.NewReplacer(
			`"0123"`, "0123",
			`"Content-Type: text/csv"`, "Content-Type: text/csv",
		).Replace(clean),
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, text).Queues, parse(t, clean).Queues) })
	}
}

func TestValues(t *testing.T) {
	t.Setenv("N", "7")
	t.Setenv("NO", "false")
	t.Setenv("NESTED", "${N}: x")
	for keys, change := range map[string]func(*Queue){
		"timeout: 0":                     func(q *Queue) { q.Timeout = 0 },
		"timeout: 0.25":                  func(q *Queue) { q.Timeout = 250 * time.Millisecond },
		"timeout: 1h30m":                 func(q *Queue) { q.Timeout = 90 * time.Minute },
		"retry: {max_age: 7d}":           func(q *Queue) { q.Retry.MaxAge = 168 * time.Hour },
		"max_size: 1.5 GiB":              func(q *Queue) { q.MaxSize = 3 << 29 },
		"max_size: 5MB":                  func(q *Queue) { q.MaxSize = 5e6 },
		"max_items: 010":                 func(q *Queue) { q.MaxItems = 10 },
		"max_items: ${N}":                func(q *Queue) { q.MaxItems = 7 },
		"rate_limit: 0.${N}":             func(q *Queue) { q.RateLimit = 0.7 },
		"tls_verify: ${NO}":              func(q *Queue) { q.TLSVerify = false },
		"tls_verify: No":                 func(q *Queue) { q.TLSVerify = false },
		"tls_ca_file: ../ca.pem":         func(q *Queue) { q.TLSCAFile = "/ca.pem" },
		"preamble: $${N} $N $$ ${N}":     func(q *Queue) { q.Preamble = "${N} $N $$ 7" },
		"preamble: ${NESTED}":            func(q *Queue) { q.Preamble = "${N}: x" },
		`separator: " "`:                 func(q *Queue) { q.Separator = " " },
		"headers: {x-n: 1.50}":           func(q *Queue) { q.Headers = http.Header{"X-N": {"1.50"}} },
		`headers: ["A: 1", "a:b: ${N}"]`: func(q *Queue) { q.Headers = http.Header{"A": {"1", "b: 7"}} },
	} {
		want := DefaultQueue("q", "http://localhost/in")
		change(&want)
		t.Run(keys, func(t *testing.T) { equal(t, parse(t, oneQueue(keys)).Queues[0], want) })
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	qs := parse(t, `queues:
  - &a {id: a, url: "http://a", timeout: 1, retry: &r {max: 9}}
  - &b {id: b, url: "http://b", timeout: 2, concurrency: 2, retry: *r}
  - {id: c, <<: [*a, *b]}
  - {<<: *b, id: d, timeout: 4}
`).Queues
	equal(t, qs[1].Retry, qs[0].Retry)
	equal(t, []any{qs[2].ID, qs[2].URLs[0], qs[2].Timeout, qs[2].Concurrency}, []any{"c", "http://a", time.Second, 2})
	equal(t, []any{qs[3].ID, qs[3].Timeout, qs[3].Retry.Max}, []any{"d", 4 * time.Second, 9 * time.Second})
}

func TestSections(t *testing.T) {
	equal(t, parse(t, "inbox:").Inbox, &Inbox{MaxSize: 1 << 30})
	c := parse(t, `
auth: {admin_token: t}
inbox:
  senders:
    plain:
    git: {keep: false, forward: {url: "http://app", timeout: 3}}
websub: {url: "https://hub/", topics: ["*"], allow_networks: [10.1.2.3/8, "::1"], lease: {max: 24h}}
cluster: {nats: ["nats://n:4222"]}
`)
	forward := DefaultQueue("inbox.git", "http://app")
	forward.Format, forward.Timeout = Custom, 3*time.Second
	equal(t, c.Inbox.Senders, map[string]Sender{"plain": {Keep: true}, "git": {Forward: &forward}})
	equal(t, c.WebSub, &WebSub{
		URL: "https://hub/", Topics: []string{"*"}, Signature: "sha256", MaxSubscriptions: 100000,
		AllowNetworks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::1/128")},
		Lease:         Lease{Default: 24 * time.Hour, Min: time.Hour, Max: 24 * time.Hour},
	})
	equal(t, c.Cluster, &Cluster{NATS: []string{"nats://n:4222"}, Replicas: 3, Name: "bulkhub"})
}

func TestHandlerConfig(t *testing.T) {
	t.Setenv("ROOM", "ops")
	c := parse(t, `subscriptions:
  - id: a
    type: t
    handler:
      name: hubot-say
      config:
        room: ${ROOM}
        script: return "${x}"
        tls_ca_file: ca.pem
        path: spool
        retry: {min: 1.50, on: [true, ~, 0123, "4"]}
  - {id: b, type: t, handler: {name: mine, config: {path: a/b}}}
  - {id: c, type: t, handler: {name: mine}}
`)
	equal(t, string(c.Subscriptions[0].Handler.Config),
		`{"path":"/srv/spool","retry":{"min":1.50,"on":[true,null,"0123","4"]},`+
			`"room":"ops","script":"return \"${x}\"","tls_ca_file":"/srv/ca.pem"}`)
	equal(t, string(c.Subscriptions[1].Handler.Config), `{"path":"a/b"}`)
	equal(t, c.Subscriptions[2].Handler.Config, nil)

	path := []string{"subscriptions", "0", "handler"}
	equal(t, c.Problem(path, errors.New("no")).Error(), "/srv/hub.yaml:4: subscriptions[0].handler: no")
	equal(t, c.Problem(append(path, "config", "absent"), errors.New("no")).Line, 6)
	_, err := ParseDelivery("a", "http://a", json.RawMessage(`{"retry":{"on":1}}`), true)
	equal(t, c.Problem(path, fmt.Errorf("hubot-say: %w", err)).Line, 11)
}

func TestParseDelivery(t *testing.T) {
	want := DefaultQueue("s", "http://app/")
	want.Format = JSONArray
	for _, none := range []string{"", "null", "{}"} {
		equal(t, must(ParseDelivery("s", want.URLs[0], json.RawMessage(none), false)), want)
	}
	want.Username, want.Password, want.Timeout, want.TLSVerify = "null", "${HOME}😀", 5*time.Second, false
	equal(t, must(ParseDelivery("s", want.URLs[0],
		json.RawMessage(`{"username":"null","password":"${HOME}\ud83d\ude00","timeout":5,"tls_verify":false}`), false)), want)

	for keys, trustedMay := range map[string]bool{
		`{"path":"/tmp"}`:                          true,
		`{"tls_ca_file":"a"}`:                      true,
		`{"tls_cert_file":"a","tls_key_file":"b"}`: true,
		`{"aws_sigv4":"aws:amz:eu-west-1:es"}`:     true,
		`{"max_items":2}`:                          false,
		`{"url":"http://other"}`:                   false,
		`{"<<":{"timeout":1}}`:                     false,
		`{"headers":{"A":"b\r\nC: d"}}`:            false,
		`{"concurrency":257}`:                      false,
		`[]`:                                       false,
		`{} x`:                                     false,
	} {
		for _, trusted := range []bool{false, true} {
			_, err := ParseDelivery("s", "http://app", json.RawMessage(keys), trusted)
			if (err == nil) != (trusted && trustedMay) {
				t.Errorf("%s, trusted %v: %v", keys, trusted, err)
			}
		}
	}
	if _, err := ParseDelivery("s", "file:///a", nil, true); err == nil {
		t.Error("took a file URL")
	}
}

func TestCheckID(t *testing.T) {
	for id, ok := range map[string]bool{
		"a": true, "A-b_c.d": true, "7": true, "v1.2x": true,
		"": false, ".a": false, "..": false, "a.2": false, "a/b": false, "a\n": false, "å": false,
		strings.Repeat("a", 129): false,
	} {
		if err := CheckID(id); (err == nil) != ok {
			t.Errorf("%q: %v", id, err)
		}
	}
}

func TestForURL(t *testing.T) {
	for url, format := range map[string]Format{"http://es/logs/_bulk": Elasticsearch, "http://app/${x}": NDJSON} {
		q := must(ForURL(url)).Queues[0]
		equal(t, []any{q.ID, q.URLs.First(), q.Format, q.MaxItems}, []any{"default", url, format, 1000})
	}
	for url, want := range map[string]string{"http://es/_bulk": "names no index", "es:9200": "must be an http"} {
		if _, err := ForURL(url); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", url, err)
		}
	}
	equal(t, parse(t, oneQueue("format: elasticsearch")).Queues[0].MaxItems, 1000)
}

func TestFindAndOverride(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "hub.yaml", "control_socket: /run/h.sock")
	for c, socket := range map[*Config]string{
		Default():                     must(filepath.Abs("d/hubd.sock")),
		must(Load(Find(), Options{})): "/run/h.sock",
	} {
		equal(t, c.Override(":1", "d"), nil)
		equal(t, []string{c.Listen, c.DataDir, c.ControlSocket}, []string{":1", must(filepath.Abs("d")), socket})
	}
	for _, listen := range []string{"7000", ":2"} {
		if parse(t, "public_listen: :2").Override(listen, "") == nil {
			t.Errorf("took --listen %s", listen)
		}
	}
}

func TestSocketOf(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "hub.yaml")
	for text, want := range map[string]string{
		"auth: {admin_token: '${UNSET}'}\nqueus: 1\nqueus: 2": dir + "/hub-data/hubd.sock",
		"data_dir: d\nfsync: maybe":                           dir + "/d/hubd.sock",
		"data_dir: ${UNSET}\ncontrol_socket: s":               dir + "/s",
		"data_dir: ${UNSET}":                                  "",
	} {
		got, err := SocketOf(write(t, file, text))
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
	equal(t, must(SocketOf("")), Default().ControlSocket)
}

func TestRefresh(t *testing.T) {
	dir := t.TempDir()
	token := write(t, filepath.Join(dir, "my token"), "\ufeffone\r\n")
	file := write(t, filepath.Join(dir, "hub.yaml"), `auth: {admin_token: "${file:my token}"}`)
	c := must(Load(file, Options{}))
	equal(t, c.Override(":9", "/d"), nil)
	write(t, file, "edited: but not reloaded")
	equal(t, must(c.Refresh()), nil)

	write(t, token, "")
	if _, err := c.Refresh(); err == nil {
		t.Error("a half-written file switched the token off")
	}
	write(t, token, "two\n")
	fresh := must(c.Refresh())
	equal(t, []string{c.Auth.AdminToken, fresh.Auth.AdminToken}, []string{"one", "two"})
	equal(t, []string{fresh.Listen, fresh.ControlSocket}, []string{":9", "/d/hubd.sock"})
	equal(t, must(fresh.Refresh()), nil)
	equal(t, must(Default().Refresh()), nil)
}

func TestSecrets(t *testing.T) {
	c := parse(t, `
auth: {publish_token: s1, admin_token: s2}
queues:
  - id: a
    url: http://user:s%403@host/?api_key=s4&pipeline=open
    username: user
    password: s5
    sign_secret: whsec_s6s6
    headers: {Authorization: Bearer s7, X-Api-Key: s8, Content-Type: open}
  - {id: b, url: "http://b", oauth2: {token_url: "http://t", client_id: open, client_secret: s9}}
subscriptions:
  - id: c
    type: t
    handler:
      name: x
      config: {callback: "http://u:s10@h", password: 1111, headers: ["Cookie: s12"], api_token: s13, room: open}
inbox: {senders: {g: {verify: {scheme: github, secret: s14}, forward: {url: "http://f", username: u, password: s15}}}}
cluster: {nats: ["nats://s16@n"]}
`)
	got := c.Secrets()
	for _, want := range strings.Fields("s1 s2 s@3 s%403 s4 s5 dXNlcjpzNQ== s6s6 s7 s8 s9 s10 1111 s12 s13 s14 s15 s16") {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not among %q", want, got)
		}
	}
	if slices.ContainsFunc(got, func(s string) bool { return s == "" || s == "open" || s == "user" }) {
		t.Errorf("not all secret: %q", got)
	}
	equal(t, c.Queues[1].Secrets(), []string{"b3BlbjpzOQ==", "s9"})
}

func BenchmarkThousandQueues(b *testing.B) {
	text := []byte("queues:\n")
	for i := range 1000 {
		text = fmt.Appendf(text, "  - {id: q%d, url: 'http://es/_bulk', max_items: 500, timeout: 30s, headers: {A: b}}\n", i)
	}
	for b.Loop() {
		must(Parse(text, "", Options{}))
	}
}
