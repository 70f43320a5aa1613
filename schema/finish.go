package schema

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// The defaults that depend on other keys. The rest are in the JSON Schema.
const (
	systemDataDir = "/var/lib/bulkhub"
	socketName    = "hubd.sock"
	bulkMaxItems  = 1000
)

// relate reports a broken rule between keys under parent, at the first of
// them, unless one of their values is wrong or unresolved in itself.
func (d *decoder) relate(parent string, keys []string, format string, args ...any) {
	unknown := func(key string) bool { return d.unknown[join(parent, key)] }
	if !d.unknown[parent] && !slices.ContainsFunc(keys, unknown) {
		d.report(join(parent, keys[0]), format, args...)
	}
}

// together reports either key of a pair that is set without the other.
func (d *decoder) together(parent, key, value, otherKey, otherValue string) {
	if value == "" {
		key, value, otherKey, otherValue = otherKey, otherValue, key, value
	}
	if value != "" && otherValue == "" {
		d.relate(parent, []string{key, otherKey}, "needs %s too", otherKey)
	}
}

// finish fills in the defaults that depend on other keys, and applies the rules between keys.
func (d *decoder) finish(c *Config) {
	d.finishPaths(c)
	d.together("tls", "cert_file", c.TLS.CertFile, "key_file", c.TLS.KeyFile)
	if sameAddress(c.Listen, c.PublicListen) {
		d.relate("", []string{"public_listen", "listen"}, "must differ from listen")
	}
	if c.Cluster != nil && c.Auth.AdminToken == "" {
		d.relate("", []string{"cluster", "auth", "auth.admin_token"}, "needs auth.admin_token, the same on every node")
	}

	queues, endpoints := owners{}, owners{}
	for i := range c.Queues {
		d.finishQueue(&c.Queues[i], item("queues", i))
		d.claim(queues, c.Queues[i].ID, item("queues", i)+".id")
	}
	for i, s := range c.Subscriptions {
		d.claim(queues, s.ID, item("subscriptions", i)+".id")
	}
	for i, e := range c.Endpoints {
		d.claim(endpoints, e.ID, item("endpoints", i)+".id")
	}
	if c.Inbox != nil {
		for _, name := range slices.Sorted(maps.Keys(c.Inbox.Senders)) {
			d.finishSender(name, c.Inbox.Senders[name], queues)
		}
	}
	if c.WebSub != nil {
		d.finishLease(&c.WebSub.Lease)
	}
}

func (d *decoder) finishPaths(c *Config) {
	// A value from the file is absolute by now, so a relative one is the default.
	if !filepath.IsAbs(c.DataDir) {
		c.DataDir = d.absolute(c.DataDir)
		if d.file != "" && strings.HasPrefix(d.dir+"/", "/etc/") {
			c.DataDir = systemDataDir
		}
	}
	c.origin.ownSocket = c.ControlSocket != ""
	c.placeSocket()
}

func (c *Config) placeSocket() {
	if !c.origin.ownSocket {
		c.ControlSocket = filepath.Join(c.DataDir, socketName)
	}
}

// sameAddress knows that port 0 is a new port each time.
func sameAddress(a, b string) bool { return a == b && !strings.HasSuffix(a, ":0") }

// owners maps ids to the key that first used each. They are folded to lower
// case, since they name folders and macOS does not tell those apart.
type owners map[string]string

func (d *decoder) claim(taken owners, id, key string) {
	if id == "" || d.unknown[key] {
		return
	}
	id = strings.ToLower(id)
	if first, ok := taken[id]; ok {
		d.report(key, "has the same id as %s on line %d; ids must differ by more than case",
			strings.TrimSuffix(first, ".id"), d.lines.of(first))
		return
	}
	taken[id] = key
}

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

func (d *decoder) finishQueue(q *Queue, key string) {
	maxItemsKeys := []string{"min_items", "max_items"}
	if q.MaxItems == 0 {
		maxItemsKeys = append(maxItemsKeys, "url", "format")
	}
	q.Key = dottedPath(q.Key)
	d.finishSigV4(q, key)
	q.fillIn()
	if q.MinItems > q.MaxItems {
		d.relate(key, maxItemsKeys, "is more than max_items, which is %d; raise max_items", q.MaxItems)
	}
	if q.Retry.Min > q.Retry.Max {
		d.relate(key, []string{"retry.min", "retry.max"}, "is longer than retry.max, which is %v", q.Retry.Max)
	}
	if q.Subscribe != nil && q.TakesActions() {
		d.relate(key, []string{"subscribe", "format"},
			"this queue takes _bulk action lines, which events lack; use format: elasticsearch")
	}
	if q.Index != "" && q.Format != Elasticsearch {
		d.relate(key, []string{"index", "format"}, "needs format: elasticsearch")
	}
	d.together(key, "tls_cert_file", q.TLSCertFile, "tls_key_file", q.TLSKeyFile)
	if q.AWSSigV4 != "" || q.Username == "" { // Basic auth allows an empty password.
		d.together(key, "username", q.Username, "password", q.Password)
	}
	if q.OAuth2 != nil && (q.Username != "" || q.AWSSigV4 != "") {
		d.relate(key, []string{"oauth2"}, "cannot go with username or aws_sigv4: each sets the Authorization header")
	}
}

func (d *decoder) finishSender(name string, s Sender, queues owners) {
	key := "inbox.senders." + name
	if s.Verify != nil && s.Verify.Scheme == "standard" {
		malformed := func(secret string) bool { return rules().queue.keys["sign_secret"].elem.check(secret, nil) != nil }
		if slices.ContainsFunc(s.Verify.Secrets, malformed) {
			d.relate(key+".verify", []string{"secret"}, "for this scheme it must be whsec_ and then base64, as the sender gave it")
		}
	}
	q := s.Forward
	if q == nil {
		return
	}
	q.ID, q.Format, key = "inbox."+name, Custom, key+".forward"
	if err := CheckID(q.ID); err != nil {
		d.report(key, "its queue would be named %s, but %v", q.ID, err)
	}
	if q.Bulk() {
		d.relate(key, []string{"url"}, "a webhook is no _bulk body; use publish, and a queue with format: elasticsearch that subscribes")
	}
	d.finishQueue(q, key)
	d.claim(queues, q.ID, key)
}

func (d *decoder) finishLease(l *Lease) {
	const key = "websub.lease"
	switch {
	case l.Min > l.Max:
		d.relate(key, []string{"min", "max"}, "is longer than max, which is %v", l.Max)
	case d.lines[key+".default"] == 0:
		l.Default = min(max(l.Default, l.Min), l.Max)
	case l.Default < l.Min || l.Default > l.Max:
		d.relate(key, []string{"default", "min", "max"}, "must be between min and max, which are %v and %v", l.Min, l.Max)
	}
}
