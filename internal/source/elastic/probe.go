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
const description = `{"name":%q,"cluster_name":"bulkhub","cluster_uuid":"bulkhub","version":{"number":"8.19.0","build_flavor":"default",` +
	`"minimum_wire_compatibility_version":"7.17.0","minimum_index_compatibility_version":"7.0.0"},"tagline":"You Know, for Search"}`

func describe(w http.ResponseWriter, _ *http.Request, to target) error {
	return answer(w, fmt.Sprintf(description, to.config.ID))
}

// answers are by path. Health is about taking events, so it is green while the destination is down.
var answers = map[string]string{
	"_license":        `{"license":{"uid":"bulkhub","type":"oss","status":"active","expiry_date_in_millis":4000000000000}}`,
	"_xpack":          `{"features":{}}`,
	"_cluster/health": `{"cluster_name":"bulkhub","status":"green","timed_out":false,"number_of_nodes":1,"number_of_data_nodes":1}`,
	"_cat/health":     `[{"cluster":"bulkhub","status":"green"}]`,
}

// setupAPIs are those with which a shipper prepares a cluster.
var setupAPIs = map[string]bool{
	"_template": true, "_index_template": true, "_component_template": true, "_ilm": true, "_ingest": true,
	"_data_stream": true, "_alias": true, "_aliases": true, "_logstash": true, "_plugins": true, "_opendistro": true,
}

// probe answers whatever is neither _bulk nor the root.
func (d *door) probe(w http.ResponseWriter, r *http.Request, to target) error {
	api := r.PathValue("api")
	path := strings.TrimSuffix(api+"/"+r.PathValue("rest"), "/")
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case reads && answers[path] != "":
		return answer(w, answers[path])
	case reads && api == "_nodes": // A client that sniffs learns of no other address.
		return answer(w, `{"nodes":{}}`)
	case reads && setupAPIs[api]:
		d.logSetup.Do(func() {
			d.logger.Warn("a shipper looked for a template, policy or pipeline, which hubd cannot check; make sure that the cluster has it",
				"queue", to.config.ID, "path", fmt.Sprintf("%.200s", path))
		})
		return answer(w, `{}`)
	case setupAPIs[api]:
		return fault.New(fault.Invalid, "hubd does not install templates, policies, pipelines or aliases: send this request to the cluster itself, once, "+
			"and turn the shipper's setup off (Beats: setup.template.enabled and setup.ilm.enabled; Logstash: manage_template and ilm_enabled)")
	}
	return fault.New(fault.Invalid, "hubd queues writes that come as POST /queues/%s/_bulk or /queues/%[1]s/INDEX/_bulk; send %s %.200q to the cluster itself",
		to.config.ID, r.Method, "/"+path)
}

func answer(w http.ResponseWriter, body string) error {
	server.WriteJSON(w, http.StatusOK, json.RawMessage(body))
	return nil
}
