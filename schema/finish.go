package schema

import (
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

// setting is a key, and whether the file gives it a value that has an effect.
type setting struct {
	key   string
	given bool
}

// forbidKeys reports each setting that is given. because lists the keys whose values rule the settings out.
func (d *decoder) forbidKeys(parent string, because []string, message string, settings ...setting) {
	for _, s := range settings {
		if s.given {
			d.relate(parent, append([]string{s.key}, because...), "%s", message)
		}
	}
}

// together reports either key of a pair that is set without the other.
func (d *decoder) together(parent, key, value, otherKey, otherValue string) {
	if value != "" && otherValue == "" {
		d.relate(parent, []string{key, otherKey}, "needs %s too", otherKey)
	}
	if value == "" && otherValue != "" {
		d.relate(parent, []string{otherKey, key}, "needs %s too", key)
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

	d.finishAuth(&c.Auth)

	d.checkShapes(c)

	queues, endpoints := owners{}, owners{}
	for i := range c.Queues {
		d.finishQueue(&c.Queues[i], item("queues", i))
		d.finishElastic(&c.Queues[i], item("queues", i))
		d.checkBulkDestination(&c.Queues[i], item("queues", i))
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
