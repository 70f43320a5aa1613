package jsonsource

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// refuseMisdirected returns an error that names the right path if a plain body for a queue is meant for another route.
func refuseMisdirected(queueID string, format schema.Format, contentType string, body []byte) error {
	switch {
	case format == schema.Custom:
		return nil
	case format == schema.Elasticsearch && split.StartsWithActions(body):
		return errActions("/queues/" + queueID)
	case isOTLP(contentType, body):
		return errOTLP("/queues/" + queueID)
	}
	return nil
}

// RefuseMisdirectedEvents is refuseMisdirected for a body at /publish.
func RefuseMisdirectedEvents(r *http.Request, route *ingest.Route, body []byte) error {
	switch {
	case split.StartsWithActions(body) && route.ObjectsOnly():
		return errActions(endpointPath(r))
	case isOTLP(r.Header.Get("Content-Type"), body):
		return errOTLP(endpointPath(r))
	}
	return nil
}

// endpointPath leaves out an id that is a secret, because refusals are logged.
func endpointPath(r *http.Request) string {
	if id := r.PathValue("id"); id != "" && !topology.IsSecretID(id) {
		return "/publish/" + id
	}
	return "/publish/{id}"
}

func errActions(base string) error {
	return fault.New(fault.Invalid, "these are _bulk action lines, which this route would store as documents; "+
		"send them to %s/_bulk. If they are documents, send them in an array, with ?split=array", base)
}

// isOTLP reports whether a body is OTLP. In JSON it would be stored as one event, however many records it holds.
func isOTLP(contentType string, body []byte) bool {
	return strings.HasPrefix(contentType, "application/x-protobuf") || startsWithResourceLogs(body)
}

func errOTLP(base string) error {
	return fault.New(fault.Invalid,
		"this looks like OTLP; send it to %s/v1/logs, which makes an event of each record", base)
}

func startsWithResourceLogs(body []byte) bool {
	const space = " \t\r\n"
	rest, isObject := bytes.CutPrefix(bytes.TrimLeft(body, space), []byte("{"))
	rest = bytes.TrimLeft(rest, space)
	return isObject &&
		(bytes.HasPrefix(rest, []byte(`"resourceLogs"`)) || bytes.HasPrefix(rest, []byte(`"resource_logs"`)))
}
