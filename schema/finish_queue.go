package schema

import (
	"cmp"
	"strings"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// fillIn sets the defaults that depend on the format and the destination.
func (q *Queue) fillIn() {
	if q.TakesActions() {
		q.Format = NDJSON
	}
	if q.Bulk() {
		q.MaxItems = cmp.Or(q.MaxItems, bulkMaxItems)
	}
	q.MaxItems = cmp.Or(q.MaxItems, 1)
	if strings.HasSuffix(q.AWSSigV4, ":aoss") {
		q.DocumentID = cmp.Or(q.DocumentID, "none")
	}
	q.DocumentID = cmp.Or(q.DocumentID, AutoID)
}

// finishQueue fills in a queue's defaults, and applies the rules between its keys.
func (d *decoder) finishQueue(q *Queue, key string) {
	maxItemsKeys := []string{"min_items", "max_items"}
	if q.MaxItems == 0 {
		maxItemsKeys = append(maxItemsKeys, "url", "format")
	}
	q.Key = field.Dotted(q.Key)
	d.finishSigV4(q, key)
	q.fillIn()
	if q.MinItems > q.MaxItems {
		d.relate(key, maxItemsKeys, "is more than max_items, which is %d; raise max_items", q.MaxItems)
	}
	if q.Retry.Min > q.Retry.Max {
		d.relate(key, []string{"retry.min", "retry.max"}, "is longer than retry.max, which is %v", q.Retry.Max)
	}
	if q.OnReject == Hold && !q.KeepsOrder() {
		d.relate(key, []string{"ordered", "on_reject"},
			"cannot be false with on_reject: hold, which stops the queue at a refused item; remove one of the two")
	}
	d.checkIntake(q, key)
	d.checkCredentials(q, key)
	d.checkNodesAgree(q, key)
}

func (d *decoder) checkIntake(q *Queue, key string) {
	if q.Subscribe != nil && q.TakesActions() {
		d.relate(key, []string{"subscribe", "format"},
			"this queue takes _bulk action lines, which events lack; use format: elasticsearch")
	}
	if q.Format == Custom {
		d.forbidKeys(key, []string{"format", "url"},
			"needs JSON events, but format: custom takes raw bytes; remove the key, or choose another format",
			setting{"where", q.Where != ""},
			setting{"remove", len(q.Remove) > 0},
			setting{"set", len(q.Set) > 0},
			setting{"on_invalid", q.OnInvalid == DeadLetter})
	} else if q.OnInvalid == DeadLetter && len(q.Remove) > 0 {
		d.relate(key, []string{"on_invalid", "remove"},
			"cannot be dead_letter with remove: a line that is not JSON would be stored with its fields still in it")
	}
}

func (d *decoder) checkCredentials(q *Queue, key string) {
	d.together(key, "tls_cert_file", q.TLSCertFile, "tls_key_file", q.TLSKeyFile)
	if q.AWSSigV4 != "" || q.Username == "" { // Basic auth allows an empty password.
		d.together(key, "username", q.Username, "password", q.Password)
	}
	if q.OAuth2 != nil && (q.Username != "" || q.AWSSigV4 != "") {
		d.relate(key, []string{"oauth2"}, "cannot go with username or aws_sigv4: each sets the Authorization header")
	}
}

// checkNodesAgree reports a URL that would make the queue another kind of queue if it came first in the list.
func (d *decoder) checkNodesAgree(q *Queue, key string) {
	for i := 1; i < len(q.URLs); i++ {
		node := *q
		node.URLs = q.URLs[i:]
		keys := []string{item("url", i), "url", "format"}
		switch {
		case node.Bulk() != q.Bulk():
			d.relate(key, keys, "the URLs are nodes of one destination, so either all or none must end in /_bulk")
		case q.Bulk() && q.Index == "" && node.indexInURL() != q.indexInURL():
			d.relate(key, keys, "the URLs are nodes of one destination, so all must name the same index")
		}
	}
}
