// Package schema is Bulkhub's configuration: its types, its defaults, the JSON
// Schema that describes it, and the loader that holds a file against both.
//
// A Config that this package returns is complete: defaults are filled in,
// ${…} references are resolved and paths are absolute.
package schema

import (
	"encoding/json"
	"net/netip"
	"time"
)

// Config is a whole configuration file.
type Config struct {
	Listen         string         `yaml:"listen"`
	PublicListen   string         `yaml:"public_listen"`
	TLS            TLS            `yaml:"tls"`
	DataDir        string         `yaml:"data_dir"`
	ControlSocket  string         `yaml:"control_socket"`
	Auth           Auth           `yaml:"auth"`
	MaxRequestSize Size           `yaml:"max_request_size"`
	Fsync          bool           `yaml:"fsync"`
	Queues         []Queue        `yaml:"queues"`
	Endpoints      []Endpoint     `yaml:"endpoints"`
	Subscriptions  []Subscription `yaml:"subscriptions"`
	Inbox          *Inbox         `yaml:"inbox"`
	WebSub         *WebSub        `yaml:"websub"`
	Cluster        *Cluster       `yaml:"cluster"`

	// File is the path that the configuration was read from, if any.
	File string `yaml:"-"`

	origin origin
}

// Size is a number of bytes.
type Size int64

// TLS is the certificate that the daemon serves.
type TLS struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
}

// Auth holds the tokens that callers present.
type Auth struct {
	PublishToken string `yaml:"publish_token"`
	AdminToken   string `yaml:"admin_token"`
}

// Endpoint gives its type and tags to whatever is published to it.
type Endpoint struct {
	ID          string   `yaml:"id"`
	Type        string   `yaml:"type"`
	Tags        []string `yaml:"tags"`
	Description string   `yaml:"description"`
}

// Subscription hands the events of one type that carry all its tags to a handler.
type Subscription struct {
	ID          string   `yaml:"id"`
	Type        string   `yaml:"type"`
	Tags        []string `yaml:"tags"`
	Description string   `yaml:"description"`
	Handler     Handler  `yaml:"handler"`
}

// Handler names a handler and holds its settings as a JSON object, which only
// that handler can read.
type Handler struct {
	Name   string          `json:"name"             yaml:"name"`
	Config json.RawMessage `json:"config,omitempty" yaml:"config"`
}

// Topic is the type and tags that an event carries, or that a subscriber asks for.
type Topic struct {
	Type string   `yaml:"type"`
	Tags []string `yaml:"tags"`
}

// Inbox stores the requests that arrive at /hooks/{sender}.
type Inbox struct {
	MaxSize Size              `yaml:"max_size"`
	Senders map[string]Sender `yaml:"senders"`
}

// Sender says what happens to one sender's requests.
type Sender struct {
	Verify  *Verify `yaml:"verify"`
	Publish *Topic  `yaml:"publish"`
	// Forward is the queue inbox.NAME.
	Forward *Queue `yaml:"forward"`
	Keep    bool   `yaml:"keep"`
}

// Verify names a vendor's signature scheme and the secret shared with it.
type Verify struct {
	Scheme string `yaml:"scheme"`
	Secret string `yaml:"secret"`
}

// WebSub configures the WebSub hub.
type WebSub struct {
	URL              string         `yaml:"url"`
	Topics           []string       `yaml:"topics"`
	AllowNetworks    []netip.Prefix `yaml:"allow_networks"`
	Signature        string         `yaml:"signature"`
	Lease            Lease          `yaml:"lease"`
	MaxSubscriptions int            `yaml:"max_subscriptions"`
}

// Lease bounds the life of a WebSub subscription.
type Lease struct {
	Default time.Duration `yaml:"default"`
	Min     time.Duration `yaml:"min"`
	Max     time.Duration `yaml:"max"`
}

// Cluster moves all stored state into NATS JetStream.
type Cluster struct {
	NATS            []string `yaml:"nats"`
	Replicas        int      `yaml:"replicas"`
	Name            string   `yaml:"name"`
	CredentialsFile string   `yaml:"credentials_file"`
}
