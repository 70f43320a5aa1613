package schema

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Options changes how a configuration is loaded.
type Options struct {
	// NoSecrets leaves ${…} unresolved and skips the rules that need its value.
	// The result is good for checking, not for running.
	NoSecrets bool
}

// origin is what a Config keeps of its making.
type origin struct {
	text      []byte // kept only if it refers to files
	dir       string
	lines     lineIndex
	included  map[string]string
	notices   Problems
	ownSocket bool
	noSecrets bool

	listen, dataDir string // overrides
}

// Find returns the file that is read when none is named, or "" if there is none.
func Find() string {
	for _, file := range []string{"./hub.yaml", "/etc/bulkhub/hub.yaml"} {
		// A file that may be there but is out of reach is named, so that loading it says why.
		if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
			return file
		}
	}
	return ""
}

// Load reads a configuration file. It writes nothing and uses no network. The
// error is Problems.
func Load(file string, opts Options) (*Config, error) {
	data, err := readConfig(file)
	if err != nil {
		return nil, err
	}
	return Parse(data, file, opts)
}

func readConfig(file string) ([]byte, error) {
	data, err := readFile(file)
	if err != nil {
		return nil, Problems{{File: file, Message: "cannot be read: " + err.Error()}}
	}
	return data, nil
}

// Parse is Load for text that is at hand. Paths are relative to file's folder,
// or to the working directory if file is "".
func Parse(data []byte, file string, opts Options) (*Config, error) {
	if opts.NoSecrets {
		return newDecoder(file, leave).config(data)
	}
	return newDecoder(file, resolve).config(data)
}

func (d *decoder) config(data []byte) (*Config, error) {
	root := d.parse(data)
	if root == nil {
		return nil, d.err()
	}
	c := withDefaults[Config](rules().config)
	d.lines[""] = root.Line
	d.object(root, reflect.ValueOf(c).Elem(), rules().config, "")
	d.finish(c)
	if err := d.err(); err != nil {
		return nil, err
	}
	c.File = d.file
	c.origin.noSecrets = d.references == leave
	c.origin.dir = d.dir
	c.origin.lines = d.lines
	c.origin.included = d.included
	c.origin.notices = d.notices
	if len(d.included) > 0 {
		c.origin.text = bytes.Clone(data)
	}
	return c, nil
}

// Notices returns what the file holds that is allowed, but may not be what its writer meant.
func (c *Config) Notices() Problems { return c.origin.notices }

// NoSecrets reports whether c was loaded with that option.
func (c *Config) NoSecrets() bool { return c.origin.noSecrets }

func withDefaults[T any](r *rule) *T {
	value := new(T)
	setDefaults(reflect.ValueOf(value).Elem(), r)
	return value
}

// Default returns the configuration of a daemon that has no file.
func Default() *Config {
	c := withDefaults[Config](rules().config)
	newDecoder("", verbatim).finishPaths(c)
	return c
}

// DefaultQueue returns the queue that a file with only these two keys describes.
func DefaultQueue(id, url string) Queue {
	q := withDefaults[Queue](rules().queue)
	q.ID, q.URLs = id, Strings{url}
	q.fillIn()
	return *q
}

// ForURL returns a configuration whose one queue, "default", sends to url.
func ForURL(url string) (*Config, error) {
	if certain, err := urlSlip(url); certain {
		return nil, fault.New(fault.Invalid, "--url %v", err)
	}
	if err := CheckURL(url); err != nil {
		return nil, fault.New(fault.Invalid, "--url %v", err)
	}
	q := DefaultQueue("default", url)
	q.MaxItems = bulkMaxItems
	if q.Bulk() {
		q.Format = Elasticsearch
		if !q.NamesIndex() {
			return nil, fault.New(fault.Invalid,
				"--url names no index; put one before /_bulk, as in http://localhost:9200/events/_bulk")
		}
		d := newDecoder("", verbatim)
		d.checkIndexInURL(&q, "")
		if len(d.problems) > 0 {
			return nil, fault.New(fault.Invalid, "--url %s", d.problems[0].Message)
		}
	}
	c := Default()
	c.Queues = []Queue{q}
	return c, nil
}

// SocketOf returns the control socket that file describes, or the default one
// if file is "". It looks only at the keys that place the socket, so it works
// without the daemon's secrets and despite mistakes in other keys.
func SocketOf(file string) (string, error) {
	if file == "" {
		return Default().ControlSocket, nil
	}
	data, err := readConfig(file)
	if err != nil {
		return "", err
	}
	d := newDecoder(file, resolve)
	root := d.parse(data)
	if root == nil {
		return "", d.err()
	}
	entries, ok := d.entries(root, "")
	if !ok {
		return "", d.err()
	}
	d.problems = nil
	r := rules().config
	c := withDefaults[Config](r)
	read := func(key string, into *string) {
		for _, e := range entries {
			if e.name == key {
				d.lines[key] = e.line
				d.scalar(e.value, reflect.ValueOf(into).Elem(), r.keys[key], key)
			}
		}
	}
	read("control_socket", &c.ControlSocket)
	if c.ControlSocket == "" {
		read("data_dir", &c.DataDir)
	}
	if err := d.err(); err != nil {
		return "", err
	}
	d.finishPaths(c)
	return c.ControlSocket, nil
}

// Override applies --listen and --data-dir; "" leaves a value as it is. dataDir
// is relative to the working directory, and a default control socket follows it.
func (c *Config) Override(listen, dataDir string) error {
	if listen != "" {
		if err := rules().config.keys["listen"].check(listen, nil); err != nil {
			return fault.New(fault.Invalid, "--listen %v", err)
		}
		if sameAddress(listen, c.PublicListen) {
			return fault.New(fault.Invalid, "--listen must differ from public_listen")
		}
		c.Listen, c.origin.listen = listen, listen
	}
	if dataDir != "" {
		dir, err := filepath.Abs(dataDir)
		if err != nil {
			return fault.New(fault.Invalid, "--data-dir: %v", err)
		}
		c.DataDir, c.origin.dataDir = dir, dir
		c.placeSocket()
	}
	return nil
}

// Refresh returns nil unless a file named by ${file:…} has changed. Then it
// returns the text that c was made from resolved anew, with c's overrides:
// edits to the configuration file itself wait for a reload. c is not changed.
func (c *Config) Refresh() (fresh *Config, err error) {
	if !c.origin.stale() {
		return nil, nil
	}
	d := newDecoder(c.File, resolve)
	d.dir = c.origin.dir
	fresh, err = d.config(c.origin.text)
	if err != nil {
		return nil, err
	}
	if err := fresh.Override(c.origin.listen, c.origin.dataDir); err != nil {
		return nil, err
	}
	return fresh, nil
}

func (o *origin) stale() bool {
	for path, was := range o.included {
		if now, err := readIncluded(path); err != nil || now != was {
			return true
		}
	}
	return false
}
