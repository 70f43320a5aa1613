package elasticsource

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
)

// description claims the last version of 8: shippers then leave _type out, and
// none of 8 or 9 finds the server too old.
const description = `{"name":%q,"cluster_name":"bulkhub","cluster_uuid":"bulkhub",` +
	`"version":{"number":"8.19.0","build_flavor":"default","minimum_wire_compatibility_version":"7.17.0",` +
	`"minimum_index_compatibility_version":"7.0.0"},"tagline":"You Know, for Search"}`

func describe(w http.ResponseWriter, r request) error {
	return answer(w, fmt.Sprintf(description, r.PathValue("id")))
}

// answers are by path. Health is about taking events, so it is green while the destination is down.
var answers = map[string]string{
	"_license": `{"license":{"uid":"bulkhub","type":"oss","status":"active","expiry_date_in_millis":4000000000000}}`,
	"_xpack":   `{"features":{}}`,
	"_cluster/health": `{"cluster_name":"bulkhub","status":"green","timed_out":false,` +
		`"number_of_nodes":1,"number_of_data_nodes":1}`,
	"_cat/health": `[{"cluster":"bulkhub","status":"green"}]`,
}

// setupAPIs are those with which a shipper prepares a cluster.
var setupAPIs = map[string]bool{
	"_template": true, "_index_template": true, "_component_template": true, "_ilm": true, "_ingest": true,
	"_data_stream": true, "_alias": true, "_aliases": true, "_logstash": true, "_plugins": true, "_opendistro": true,
}

// probe answers whatever is neither a write nor the root.
func (s *source) probe(w http.ResponseWriter, r request) error {
	api, rest := r.PathValue("api"), strings.TrimSuffix(r.PathValue("rest"), "/")
	path := strings.TrimSuffix(api+"/"+rest, "/")
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case (path == "_refresh" || rest == "_refresh") && (reads || r.Method == http.MethodPost):
		return answer(w, `{"_shards":{"total":0,"successful":0,"failed":0}}`)
	case reads:
		return s.answerRead(w, r, api, path)
	case setupAPIs[api]:
		return fault.New(fault.Invalid, "hubd does not install templates, policies, pipelines or aliases: "+
			"send this request to the cluster itself, once, and turn the shipper's setup off "+
			"(Beats: setup.template.enabled and setup.ilm.enabled; Logstash: manage_template and ilm_enabled)")
	}
	return unsupported(r, path)
}

func (s *source) answerRead(w http.ResponseWriter, r request, api, path string) error {
	switch {
	case answers[path] != "":
		return answer(w, answers[path])
	case path == "_nodes/http":
		// A client that sniffs replaces its hosts with the list, even an empty one, and drops the path from each.
		return fault.New(fault.Invalid, "hubd has no nodes to sniff; keep the address that you have, "+
			"and turn sniffing off (Fluentd: reload_connections false)")
	case api == "_nodes": // For the same reason this holds no list, not even an empty one.
		return answer(w, `{}`)
	case strings.HasPrefix(path+"/", catTemplates):
		return s.listTemplate(w, r, strings.TrimPrefix(path, catTemplates))
	case setupAPIs[api]:
		return s.answerExists(w, r, path)
	case r.Method == http.MethodHead && path == api && !strings.HasPrefix(api, "_"):
		// Any index can be written to. After a no, the shipper would try to create it, and be refused.
		return answer(w, `{}`)
	}
	return unsupported(r, path)
}

func unsupported(r request, path string) error {
	base := "/publish/ID" // The id may be a secret, and this message is logged.
	if r.route.Endpoint == nil {
		base = "/queues/" + r.PathValue("id")
	}
	if strings.HasSuffix("/"+path, "/v1/logs") {
		return fault.New(fault.Invalid, "OTLP logs go to %s/v1/logs, by POST and with no final slash; "+
			"give the exporter that URL, or leave /v1/logs out if it adds that itself", base)
	}
	return fault.New(fault.Invalid, "hubd queues writes that come as POST %[1]s/_bulk, %[1]s/INDEX/_bulk or "+
		"%[1]s/INDEX/_doc; send %s %.200q to the cluster itself", base, r.Method, "/"+path)
}

func answer(w http.ResponseWriter, body string) error {
	server.WriteJSON(w, http.StatusOK, json.RawMessage(body))
	return nil
}
