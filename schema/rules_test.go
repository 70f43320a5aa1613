package schema

import (
	"slices"
	"strings"
	"testing"
)

// tokens is a file whose entries of auth.tokens start on line 3.
func tokens(entries ...string) string {
	return "auth:\n  tokens:\n  - " + strings.Join(entries, "\n  - ") + "\n"
}

// queueAt is a file whose url is on line 3, and whose further queue keys start on line 4.
func queueAt(url string, keys ...string) string {
	return strings.Replace(oneQueue(keys...), "http://localhost/in", url, 1)
}

func bulkQueue(keys ...string) string {
	return queueAt("http://es", append(keys, "format: elasticsearch")...)
}

func sender(keys string) string { return "inbox:\n  senders:\n    a: {" + keys + "}" }

// handlerWith is a file whose handler's settings start on line 7.
func handlerWith(keys ...string) string {
	const head = "subscriptions:\n- id: s\n  type: t\n  handler:\n    name: x\n    config:\n      "
	return head + strings.Join(keys, "\n      ")
}

func TestMistakesInTokens(t *testing.T) {
	const good = "{name: a, token: hunter2, can: [publish]}"
	t.Setenv("EMPTY", "")
	wantMistakes(t, []mistake{
		{tokens("{name: a, token: hunter2, can: [admin]}"), "f:3: auth.tokens[0].can[0]: must be one of publish,"},
		{tokens("{name: a, token: hunter2, can: []}"), "can: must list at least 1"},
		{tokens("{name: a, token: '', can: [publish]}"), "f:3: auth.tokens[0].token: is required"},
		{tokens("{name: a, token: '${EMPTY}', can: [publish]}"), "its reference is empty"},
		{tokens("{name: a, token: 'hunter2 ', can: [publish]}"), "starts or ends with white space"},
		{tokens("{name: (local), token: hunter2, can: [publish]}"), "name: must be up to 128"},
		{tokens(good, good), "f:4: auth.tokens[1].token: is the same as auth.tokens[0].token on line 3"},
		{tokens(good) + "  admin_token: hunter2", "is the same as auth.admin_token on line 4"},
		{tokens(good) + "  publish_token: hunter2", "is the same as auth.publish_token on line 4"},
		{tokens("{name: a, token: t, can: [publish], ids: []}"), "ids: must list at least 1"},
		{tokens("{name: a, token: t, can: [publish], ids: ['']}"), "ids[0]: is empty"},
		{tokens("{name: a, token: t, can: [publish], ids: [a, 'b, c']}"), "f:3: auth.tokens[0].ids[1]: cannot match"},
		{tokens("{name: a, token: t, can: [publish], ids: ['^team-[ab]']}"), "cannot match"},
		{tokens("{name: a, token: t, can: [inbox], ids: ['https://a/*']}"), "cannot match"},
		{tokens("name: a\n    token: t\n    can: [publish]\n    ids:"), "f:6: auth.tokens[0].ids: is empty"},
	})
}

func TestMistakesBetweenKeys(t *testing.T) {
	wantMistakes(t, []mistake{
		{oneQueue("where: a", "format: custom"), "f:4: queues[0].where: needs JSON events"},
		{oneQueue("remove: [a]", "format: custom"), "remove: needs JSON events"},
		{oneQueue("set: {a: 1}", "format: custom"), "set: needs JSON events"},
		{oneQueue("on_invalid: dead_letter", "format: custom"), "on_invalid: needs JSON events"},
		{oneQueue("on_invalid: dead_letter", "remove: [a]"), "f:4: queues[0].on_invalid: cannot be dead_letter with"},
		{oneQueue("ordered: false", "on_reject: hold"), "f:4: queues[0].ordered: cannot be false"},
		{oneQueue("time_field: t"), "time_field: needs format: elasticsearch"},
		{oneQueue("id_field: t"), "id_field: needs format: elasticsearch"},
		{oneQueue("action: index"), "action: needs format: elasticsearch"},
		{oneQueue("indices: [a]"), "indices: needs format: elasticsearch, or"},
		{bulkQueue("id_field: a..b"), "f:4: queues[0].id_field: "},
		{bulkQueue("indices:"), "indices: is empty, which would allow every index"},
		{bulkQueue("indices: [a, Team-*]"), "indices: has a pattern that no index can match"},
		{bulkQueue("index: '{{service}}-logs'"), "must start with fixed text"},
		{bulkQueue("index: logs-{{service"), "is not closed"},
		{queueAt("['http://a/_bulk', 'http://b/']"), "url[1]: the URLs are nodes of one destination, so either"},
		{queueAt("['http://a/x/_bulk', 'http://b/y/_bulk']"), "all must name the same index"},
		{queueAt("['http://a/_bulk', b]"), "url[1]: must be an http"},
		{sender("verify: {scheme: hmac, secret: hunter2}"), "f:3: inbox.senders.a.verify.header: this scheme needs"},
		{sender("verify: {scheme: token, secret: hunter2}"), "verify.header: this scheme needs"},
		{sender("verify: {scheme: twilio, secret: hunter2}"), "verify.url: this scheme needs"},
		{sender("verify: {scheme: github, secret: hunter2, hash: sha1}"), "hash: is only for scheme: hmac"},
		{sender("verify: {scheme: github, secret: hunter2, header: X}"), "header: is only for"},
		{sender("publish: {type: t, id_from: 'header: X'}"), "id_from: header: must be followed"},
	})
}

func TestSlips(t *testing.T) {
	wantMistakes(t, []mistake{
		{oneQueue("username: u", "password: #hunter2"), "f:5: queues[0].password: has no value, because YAML reads #"},
		{oneQueue("username: u", "password:\t#hunter2\r"), "password: has no value"},
		{oneQueue("sign_secret: #hunter2"), "sign_secret: has no value"},
		{oneQueue("headers:", "  X-Api-Key: #hunter2"), "headers.X-Api-Key: has no value"},
		{"auth:\n  publish_token: #hunter2", "f:2: auth.publish_token: has no value"},
		{tokens("name: a\n    token: #hunter2\n    can: [publish]"), "f:4: auth.tokens[0].token: has no value"},
		{handlerWith("password: #hunter2"), "f:7: subscriptions[0].handler.config.password: has no value"},
		{queueAt("http://u:123/hunter2@host"), "f:3: queues[0].url: seems to hold a password"},
		{queueAt("http://u:123#hunter2@host:9200/x"), "seems to hold a password"},
		{queueAt("http://u:?hunter2@host"), "seems to hold a password"},
		{handlerWith("callback: http://u:123/hunter2@host"), "callback: seems to hold a password"},
		{queueAt(`"http://a/,http://b/"`), "f:3: queues[0].url: holds more than one URL"},
		{queueAt("http://a:9200, http://b:9200"), "holds more than one URL"},
		{queueAt("http://a,b/in"), "holds more than one URL"},
		{bulkQueue("index: _logs"), "f:4: queues[0].index: column 1: an index name cannot start"},
		{bulkQueue("index: +logs-%Y"), "cannot start with"},
		{bulkQueue("index: .."), "nor be ."},
		{queueAt("http://es/Logs/_bulk"), "f:3: queues[0].url: names an index that would be refused"},
		{queueAt("http://es/_logs", "format: elasticsearch"), "names an index that would be refused"},
	})
	for _, url := range []string{"http://es/Logs/_bulk", "http://u:123/abc@host", "http://a/,http://b/"} {
		if _, err := ForURL(url); err == nil {
			t.Errorf("--url took %s", url)
		}
	}
	// A subscription that is already stored must open, whatever its callback.
	must(ParseDelivery("s", "http://u:123/abc@host", nil, false))
}

func TestWhatOnlyLooksLikeAMistake(t *testing.T) {
	for _, text := range []string{
		oneQueue("username: u", "password: # none", "max_items: #500"),
		oneQueue("username: u", "password: '#abc'"),
		oneQueue("username: u", "password: a#b # the usual one"),
		queueAt("http://localhost:3000/me@example.org"),
		queueAt("http://app:3000/@alice"),
		queueAt("http://u:a,b@host/a,b?next=http://c"),
		queueAt("http://hub/queues/Logs/_bulk"),
		queueAt("http://es/%4Cogs/_bulk"),
		queueAt("http://es/%3Clogs-%7Bnow%2Fd%7D%3E/_bulk"),
		queueAt("http://es/_bulk", "format: custom", "where: a", "indices: ['*']"),
		queueAt("['http://a/x/_bulk', 'http://b/x']", "format: elasticsearch"),
		bulkQueue("index: logs-{{Service.name|other}}-%Y.%m", "time_field: t", "id_field: i"),
		bulkQueue("index: '%Y-logs'"),
		bulkQueue("index: <logs-{now/d}>"),
		tokens("{name: a, token: old, can: [publish], ids: ['https://a/?b=*', 'a:b/*']}",
			"{name: a, token: new, can: [inbox, metrics], ids: ['*']}"),
		sender("verify: {scheme: token, secret: s, header: Authorization, prefix: 'Bearer '}"),
	} {
		if notices := parse(t, text).Notices(); len(notices) > 0 {
			t.Errorf("%s\n%v", text, notices)
		}
	}
}

func TestNotices(t *testing.T) {
	for _, m := range []mistake{
		{bulkQueue("key: user", "concurrency: 4"), ":4: queues[0].key: an _id wins"},
		{oneQueue("username: u", "password: hunter2 #2"), ":5: queues[0].password: ends before the #"},
		{handlerWith("room: #ops"), ":7: subscriptions[0].handler.config.room: has no value"},
		{"auth:\n  admin_token: \"hunter2\\n\"", ":2: auth.admin_token: starts or ends with white space"},
		{"auth:\n  publish_token: 'hunter2 '", ":2: auth.publish_token: starts or ends with white space"},
		{sender("verify: {scheme: github, secret: [a, ' hunter2']}"), "secret[1]: starts or ends with white space"},
		{oneQueue("username: u", "password: |", "  hunter2"), "password: starts or ends with white space"},
		{bulkQueue("remove: [user]", "id_field: $.user.id"), "id_field: names a field that `remove` takes out first"},
		{bulkQueue("remove: [at]", "time_field: at", "index: a-%Y"), "time_field: names a field that `remove` takes"},
		{queueAt("http://first.last:123/hunter2@host"), "seems to hold a password"},
	} {
		got := parse(t, m.text).Notices()
		if len(got) != 1 || !strings.Contains(got.Error(), m.want) || strings.Contains(got.Error(), "hunter2") {
			t.Errorf("%q\ngot  %v\nwant %s", m.text, got, m.want)
		}
	}
}

func TestSecretsInsideAHandlersListsAndMaps(t *testing.T) {
	text := handlerWith("api_tokens: [s1, s2]", "backends: [{password: s3}, 'http://u:s4@h']", "rooms: [open]")
	got := parse(t, text).Secrets()
	for _, want := range []string{"s1", "s2", "s3", "s4"} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not among %q", want, got)
		}
	}
	equal(t, slices.Contains(got, "open"), false)
}
