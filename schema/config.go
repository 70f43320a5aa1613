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
	PublishToken string  `yaml:"publish_token"`
	AdminToken   string  `yaml:"admin_token"`
	Tokens       []Token `yaml:"tokens"`
	// AllowNetworks are the private ranges that a register token's subscriptions may call.
	AllowNetworks []netip.Prefix `yaml:"allow_networks"`
}

// Token is a credential with a name and limited rights.
type Token struct {
	Name  string   `yaml:"name"`
	Token string   `yaml:"token"`
	Can   []string `yaml:"can"`
	// IDs are patterns of the names that the token may use. With none, it may use all.
	IDs []string `yaml:"ids"`
}

// Shape is how events are filtered and edited before they are stored.
type Shape struct {
	Where  string    `json:"where,omitempty"  yaml:"where"`
	Remove []string  `json:"remove,omitempty" yaml:"remove"`
	Set    Constants `json:"set,omitempty"    yaml:"set"`
}

// Constants maps the paths of fields to JSON values.
type Constants map[string]json.RawMessage

// Endpoint gives its type and tags to whatever is published to it.
type Endpoint struct {
	ID          string   `yaml:"id"`
	Type        string   `yaml:"type"`
	Tags        []string `yaml:"tags"`
	Description string   `yaml:"description"`
	Shape
}

// Subscription hands the events that pass its Filter to a handler.
type Subscription struct {
	ID string `yaml:"id"`
	Filter
	Shape
	Retain      time.Duration `yaml:"retain"`
	Description string        `yaml:"description"`
	Handler     Handler       `yaml:"handler"`
}

// Handler names a handler and holds its settings as a JSON object, which only
// that handler can read.
type Handler struct {
	Name   string          `json:"name"             yaml:"name"`
	Config json.RawMessage `json:"config,omitempty" yaml:"config"`
}

// Filter is what a subscriber asks for: the events of any of its types that carry all its tags.
type Filter struct {
	// Types may end in *, which matches any rest of a type.
	Types Strings  `yaml:"type"`
	Tags  []string `yaml:"tags"`
}

// Topic is the type and tags that an event carries.
type Topic struct {
	Type string   `yaml:"type"`
	Tags []string `yaml:"tags"`
}

// Inbox stores the requests that arrive at /hooks/{sender}.
type Inbox struct {
	MaxSize  Size              `yaml:"max_size"`
	Retain   time.Duration     `yaml:"retain"`
	OnDelete *Topic            `yaml:"on_delete"`
	Senders  map[string]Sender `yaml:"senders"`
}

// Sender says what happens to one sender's requests.
type Sender struct {
	Verify    *Verify    `yaml:"verify"`
	Handshake *Handshake `yaml:"handshake"`
	Publish   *Publish   `yaml:"publish"`
	// Forward is the queue inbox.NAME.
	Forward *Queue `yaml:"forward"`
	Keep    bool   `yaml:"keep"`
}

// Verify names a vendor's signature scheme and the secrets shared with it.
type Verify struct {
	Scheme   string  `yaml:"scheme"`
	Secrets  Strings `yaml:"secret"`
	Header   string  `yaml:"header"`
	Hash     string  `yaml:"hash"`
	Encoding string  `yaml:"encoding"`
	Prefix   string  `yaml:"prefix"`
	URL      string  `yaml:"url"`
}

// Handshake answers the request with which a vendor checks a URL.
type Handshake struct {
	Echo    string            `yaml:"echo"`
	Require map[string]string `yaml:"require"`
}

// Publish says how a sender's requests become events.
type Publish struct {
	Topic
	// EventFrom and IDFrom are "header:NAME" or the path of a field.
	EventFrom string `yaml:"event_from"`
	IDFrom    string `yaml:"id_from"`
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
