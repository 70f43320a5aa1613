package schema

import (
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Format is how a queue reads what is published and writes what it sends.
type Format string

// The formats.
const (
	NDJSON        Format = "ndjson"
	JSONArray     Format = "jsonarray"
	Custom        Format = "custom"
	Elasticsearch Format = "elasticsearch"
)

// Values of the keys that take a word.
const (
	Gzip       = "gzip"        // compression
	AutoID     = "auto"        // document_id
	Hold       = "hold"        // on_reject
	DeadLetter = "dead_letter" // on_reject, on_invalid
	DropOldest = "drop_oldest" // when_full
)

// Queue is a backlog on disk and the destination that it is sent to.
type Queue struct {
	ID          string        `yaml:"id"`
	URLs        Strings       `yaml:"url"` // the nodes of one destination
	Path        string        `yaml:"path"`
	Concurrency int           `yaml:"concurrency"`
	Key         string        `yaml:"key"`
	MaxSize     Size          `yaml:"max_size"`
	WhenFull    string        `yaml:"when_full"`
	Retain      time.Duration `yaml:"retain"`

	// Subscription is set for the queue of a subscription, which a 410 stops.
	Subscription bool `yaml:"-"`

	Subscribe *Filter `yaml:"subscribe"`
	Shape
	OnInvalid string   `yaml:"on_invalid"`
	Indices   []string `yaml:"indices"`

	MaxItems    int           `yaml:"max_items"`
	MinItems    int           `yaml:"min_items"`
	MaxInterval time.Duration `yaml:"max_interval"`
	MaxBytes    Size          `yaml:"max_bytes"`
	RateLimit   float64       `yaml:"rate_limit"`
	Retry       Retry         `yaml:"retry"`
	OnReject    string        `yaml:"on_reject"`
	Ordered     *bool         `yaml:"ordered"` // nil for the default; see KeepsOrder

	Format      Format `yaml:"format"`
	Preamble    string `yaml:"preamble"`
	Postamble   string `yaml:"postamble"`
	Separator   string `yaml:"separator"`
	Compression string `yaml:"compression"`
	Index       string `yaml:"index"`
	DocumentID  string `yaml:"document_id"`
	TimeField   string `yaml:"time_field"`
	IDField     string `yaml:"id_field"`
	Action      string `yaml:"action"`

	Headers        http.Header   `yaml:"headers"`
	Username       string        `yaml:"username"`
	Password       string        `yaml:"password"`
	AWSSigV4       string        `yaml:"aws_sigv4"`
	OAuth2         *OAuth2       `yaml:"oauth2"`
	SignSecrets    Strings       `yaml:"sign_secret"`
	Timeout        time.Duration `yaml:"timeout"`
	ConnectTimeout time.Duration `yaml:"connect_timeout"`
	TLSVerify      bool          `yaml:"tls_verify"`
	TLSCAFile      string        `yaml:"tls_ca_file"`
	TLSCertFile    string        `yaml:"tls_cert_file"`
	TLSKeyFile     string        `yaml:"tls_key_file"`
}

// Retry bounds the back-off. With MaxAge, older items that fail become dead letters.
type Retry struct {
	Min         time.Duration `yaml:"min"`
	Max         time.Duration `yaml:"max"`
	MaxAge      time.Duration `yaml:"max_age"`
	MaxAttempts int           `yaml:"max_attempts"`
}

// OAuth2 is a client-credentials grant.
type OAuth2 struct {
	TokenURL     string   `yaml:"token_url"`
	ClientID     string   `yaml:"client_id"`
	ClientSecret string   `yaml:"client_secret"`
	Scopes       []string `yaml:"scopes"`
	Audience     string   `yaml:"audience"`
}

// Deliveries yields each set of delivery keys, with its path as Problem takes
// it: the queues, the handlers' settings and the inbox's forwards.
func (c *Config) Deliveries() iter.Seq2[[]string, *Queue] {
	return func(yield func([]string, *Queue) bool) {
		for i := range c.Queues {
			if !yield([]string{"queues", strconv.Itoa(i)}, &c.Queues[i]) {
				return
			}
		}
		for i, s := range c.Subscriptions {
			q := newDecoder("", verbatim).delivery(s.Handler.Config)
			if !yield([]string{"subscriptions", strconv.Itoa(i), "handler", "config"}, &q) {
				return
			}
		}
		if c.Inbox == nil {
			return
		}
		for _, name := range slices.Sorted(maps.Keys(c.Inbox.Senders)) {
			if q := c.Inbox.Senders[name].Forward; q != nil && !yield([]string{"inbox", "senders", name, "forward"}, q) {
				return
			}
		}
	}
}

// Bulk reports whether the destination is a _bulk API, whose replies are judged item by item.
func (q *Queue) Bulk() bool {
	if q.Format == Elasticsearch {
		return true
	}
	if q.Format == JSONArray || len(q.URLs) == 0 {
		return false
	}
	_, endsInBulk := q.bulkPath()
	return endsInBulk
}

// KeepsOrder reports whether an item that fails holds up the items behind it.
func (q *Queue) KeepsOrder() bool {
	if q.Ordered != nil {
		return *q.Ordered
	}
	return !q.Bulk() || q.OnReject == Hold
}

// TakesActions reports whether publishers write the _bulk action lines themselves.
func (q *Queue) TakesActions() bool { return q.Bulk() && q.Format != Elasticsearch }

// NamesIndex reports whether a document that names no index has one to go to.
func (q *Queue) NamesIndex() bool {
	before, _ := q.bulkPath()
	return q.Index != "" || before != ""
}

// bulkPath returns the URL's escaped path less a final /_bulk, and whether it had one.
func (q *Queue) bulkPath() (string, bool) {
	u, err := url.Parse(q.URLs.First())
	if err != nil {
		return "", false
	}
	return strings.CutSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/_bulk")
}
