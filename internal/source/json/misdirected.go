package jsonsource

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// refuseMisdirected returns an error that names the right path if a body at a queue's plain route is meant for another.
func refuseMisdirected(r *http.Request, format schema.Format, body []byte) error {
	switch {
	case format == schema.Custom:
		return nil
	case format == schema.Elasticsearch && split.StartsWithActions(body):
		return fault.New(fault.Invalid, "these are _bulk action lines, which this route would store as documents; "+
			"send them to %s/_bulk. If they are documents, send them in an array, with ?split=array",
			strings.TrimSuffix(r.URL.Path, "/"))
	}
	return RefuseOTLP(r, body)
}

// RefuseOTLP returns an error that names the right path if a body at a plain route is OTLP. In JSON it would otherwise
// be stored as one event, however many records it holds.
func RefuseOTLP(r *http.Request, body []byte) error {
	isProtobuf := strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-protobuf")
	if !isProtobuf && !startsWithResourceLogs(body) {
		return nil
	}
	path := strings.TrimSuffix(r.URL.Path, "/")
	if id := r.PathValue("id"); id == "" || topology.IsSecretID(id) {
		path = "/publish/{id}" // Refusals are logged, and this id may be a secret.
	}
	return fault.New(fault.Invalid,
		"this looks like OTLP; send it to %s/v1/logs, which makes an event of each record", path)
}

func startsWithResourceLogs(body []byte) bool {
	const space = " \t\r\n"
	rest, isObject := bytes.CutPrefix(bytes.TrimLeft(body, space), []byte("{"))
	rest = bytes.TrimLeft(rest, space)
	return isObject &&
		(bytes.HasPrefix(rest, []byte(`"resourceLogs"`)) || bytes.HasPrefix(rest, []byte(`"resource_logs"`)))
}
