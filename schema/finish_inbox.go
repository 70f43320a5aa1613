package schema

import (
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

func (d *decoder) finishSender(name string, s Sender, queues owners) {
	key := "inbox.senders." + name
	if s.Verify != nil {
		d.checkVerify(s.Verify, key+".verify")
	}
	if s.Publish != nil {
		d.checkValueSource(key+".publish", "event_from", s.Publish.EventFrom)
		d.checkValueSource(key+".publish", "id_from", s.Publish.IDFrom)
	}
	if s.Forward != nil {
		d.finishForward(name, s.Forward, key+".forward")
		d.claim(queues, s.Forward.ID, key+".forward")
	}
}

func (d *decoder) checkVerify(v *Verify, key string) {
	if v.Scheme == "" || d.unknown[key+".scheme"] {
		return
	}
	if v.Scheme != "hmac" {
		d.forbidKeys(key, nil, "is only for scheme: hmac",
			setting{"hash", v.Hash != ""},
			setting{"encoding", v.Encoding != ""})
	}
	if v.Scheme == "hmac" || v.Scheme == "token" {
		if !httpguts.ValidHeaderFieldName(v.Header) {
			d.relate(key, []string{"header"}, "this scheme needs the name of the header that holds the proof")
		}
	} else {
		d.forbidKeys(key, nil, "is only for scheme: hmac or token",
			setting{"header", v.Header != ""},
			setting{"prefix", v.Prefix != ""})
	}
	if v.Scheme != "twilio" {
		d.forbidKeys(key, nil, "is only for scheme: twilio", setting{"url", v.URL != ""})
	} else if v.URL == "" {
		d.relate(key, []string{"url"}, "this scheme needs the public URL that Twilio calls, since Twilio signs it")
	}
	if v.Scheme == "standard" && slices.ContainsFunc(v.Secrets, malformedSigningSecret) {
		d.relate(key, []string{"secret"}, "for this scheme it must be whsec_ and then base64, as the sender gave it")
	}
}

func malformedSigningSecret(secret string) bool {
	return rules().queue.keys["sign_secret"].elem.check(secret, nil) != nil
}

// checkValueSource checks a value that is header:NAME or a path.
func (d *decoder) checkValueSource(parent, key, source string) {
	name, isHeader := strings.CutPrefix(source, "header:")
	if !isHeader {
		d.checkFieldPath(parent, key, source)
	} else if !httpguts.ValidHeaderFieldName(name) {
		d.relate(parent, []string{key}, "header: must be followed by a header's name, as in header:X-Event")
	}
}

func (d *decoder) finishForward(sender string, q *Queue, key string) {
	q.ID = "inbox." + sender
	q.Format = Custom
	if err := CheckID(q.ID); err != nil {
		d.report(key, "its queue would be named %s, but %v", q.ID, err)
	}
	if q.Bulk() {
		d.relate(key, []string{"url"},
			"a webhook is no _bulk body; use publish, and a queue with format: elasticsearch that subscribes")
	}
	d.finishQueue(q, key)
}
