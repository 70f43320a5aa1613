package main

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
)

// Names of targets. With direct there is no program: the publisher sends to the sink.
const (
	hubd   = "hubd"
	direct = "direct"
)

// target is a program under test.
type target struct {
	name string
	// configure writes the program's settings, and returns its command line and the path to publish to.
	configure func(site) (argv []string, path string, err error)
}

// site is where a program runs. Every event must reach every destination.
type site struct {
	dir, listen  string
	destinations []*url.URL
}

func (o *options) targets() []target {
	targets := []target{hubdTarget(o.hubd, "")}
	if o.fluentBit != "" {
		targets = append(targets, fluentBitTarget(o.fluentBit))
	}
	if o.vlagent != "" {
		targets = append(targets, vlagentTarget(o.vlagent))
	}
	if o.direct {
		targets = append(targets, target{name: direct})
	}
	return targets
}

// hubdTarget leaves durability at its default: an answer means that the events are synced.
// To config it adds a queue for each destination, q0 and upwards.
func hubdTarget(bin, config string) target {
	return target{hubd, func(s site) ([]string, string, error) {
		conf := fmt.Sprintf("listen: %s\ndata_dir: data\n%s\n", s.listen, config)
		path, keys := "/queues/q0", ndjson
		if len(s.destinations) > 1 {
			conf += "endpoints: [{id: bench, type: bench}]\n"
			path, keys = "/publish/bench", ndjson+", subscribe: {type: bench}"
		}
		if len(s.destinations) > 0 {
			conf += queues(keys, s.destinations...)
		}
		file := filepath.Join(s.dir, "hub.yaml")
		return []string{bin, "--config", file}, path, os.WriteFile(file, []byte(conf), 0o600)
	}}
}

// ndjson holds the keys of the standard queue.
const ndjson = "format: ndjson, max_items: 5000"

// queues is the YAML for a queue to each destination, q0 and upwards, all with the same keys.
func queues(keys string, destinations ...*url.URL) string {
	conf := "queues:\n"
	for n, destination := range destinations {
		conf += fmt.Sprintf("  - {id: q%d, url: %q, %s}\n", n, destination, keys)
	}
	return conf
}

// fluentBitTarget buffers on the file system at its fastest: by default it has no checksums and no full sync.
func fluentBitTarget(bin string) target {
	return target{"fluent-bit", func(s site) ([]string, string, error) {
		_, port, _ := net.SplitHostPort(s.listen)
		conf := fmt.Sprintf(`[SERVICE]
  flush 0.1
  grace 1
  log_level error
  scheduler.base 1
  scheduler.cap 2
  storage.path %s/data
[INPUT]
  name http
  listen 127.0.0.1
  port %s
  buffer_max_size 8M
  storage.type filesystem
`, s.dir, port)
		for _, destination := range s.destinations {
			conf += fmt.Sprintf(`[OUTPUT]
  name http
  match *
  host 127.0.0.1
  port %s
  uri %s
  format json_lines
  json_date_key false
  log_response_payload false
  retry_limit no_limits
`, destination.Port(), destination.Path)
		}
		file := filepath.Join(s.dir, "fluent-bit.conf")
		return []string{bin, "-q", "-c", file}, "/bench", os.WriteFile(file, []byte(conf), 0o600)
	}}
}

// vlagentTarget answers from memory, and writes to disk only when its destination lags.
func vlagentTarget(bin string) target {
	return target{"vlagent", func(s site) ([]string, string, error) {
		argv := []string{
			bin,
			"-httpListenAddr=" + s.listen,
			"-loggerLevel=FATAL",
			"-remoteWrite.tmpDataPath=" + s.dir + "/data",
		}
		for _, destination := range s.destinations {
			argv = append(argv, "-remoteWrite.url="+destination.String())
		}
		return argv, "/insert/jsonline?_msg_field=id", nil
	}}
}
