package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
)

// shapingKeys filter and edit every event. The condition reads two fields and keeps all, so that the sink can count.
const shapingKeys = `, where: 'host != "test" && status >= 200', remove: [peer.port], set: {env: prod}`

// The pipeline group times shaping, routing by a field, and OTLP.
func init() {
	large := load{conns: 16, requests: 6000, perRequest: 10, eventSize: 8000}
	for _, size := range []struct {
		suffix, base string
		load         load
	}{{"", "bulk", bulkLoad}, {"-large", "large", large}} {
		add := func(name, about string, run func(*trial) error) {
			register(scenario{name: name + size.suffix, group: "pipeline", about: about, base: size.base, run: run})
		}
		shaped := size.load
		shaped.queue = ndjson + shapingKeys
		add("shape", "a where, a remove and a set", shaped.run)

		split := size.load
		split.config = splitConfig
		split.path = "/publish/logs"
		add("split", "one stream over ten queues, by a field", split.run)

		otlp := size.load
		otlp.requests /= 4
		otlp.queue = ndjson
		otlp.path = "/queues/q0/v1/logs"
		add("otlp", "OTLP log records in protobuf", otlp.runOTLP)
	}
}

// splitConfig gives each of ten queues the events of four hosts. They share one sink, which so gets each event once.
func splitConfig(t *trial) string {
	var config strings.Builder
	config.WriteString("endpoints: [{id: logs, type: log}]\nqueues:\n")
	for q := range 10 {
		hosts := make([]string, 4)
		for i := range hosts {
			hosts[i] = fmt.Sprintf(`"mx%d.example.org"`, 4*q+i)
		}
		fmt.Fprintf(&config, "  - {id: q%d, url: %q, %s, subscribe: {type: log}, where: 'host in [%s]'}\n",
			q, t.sink.url(0), ndjson, strings.Join(hosts, ", "))
	}
	return config.String()
}

// runOTLP is run with ExportLogsServiceRequests in place of the load's JSON.
func (l load) runOTLP(t *trial) error {
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	rnd := rand.New(rand.NewPCG(t.seed, 0))
	for _, pool := range p.pools {
		for i := range pool {
			body, err := new(plog.ProtoMarshaler).MarshalLogs(generateLogs(rnd, l.perRequest, l.eventSize))
			if err != nil {
				return err
			}
			request := bytes.Replace(p.request(body), []byte("application/json"), []byte("application/x-protobuf"), 1)
			pool[i] = newTemplate(request)
		}
	}
	return p.measure(t)
}

// generateLogs returns records that take about size bytes each in protobuf, with six attributes and a trace.
func generateLogs(rnd *rand.Rand, records, size int) plog.Logs {
	const allButBody = 210
	logs := plog.NewLogs()
	resource := logs.ResourceLogs().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", "mail")
	resource.Resource().Attributes().PutStr("host.name", fmt.Sprintf("mx%d.example.org", rnd.IntN(40)))
	scope := resource.ScopeLogs().AppendEmpty()
	scope.Scope().SetName("smtp")
	for range records {
		record := scope.LogRecords().AppendEmpty()
		record.SetTimestamp(pcommon.NewTimestampFromTime(time.Now()))
		record.SetSeverityNumber(plog.SeverityNumberInfo)
		record.SetSeverityText("INFO")
		record.SetTraceID(pcommon.TraceID{1, byte(rnd.Uint32())})
		record.SetSpanID(pcommon.SpanID{1, byte(rnd.Uint32())})
		attributes := record.Attributes()
		attributes.PutStr("id", fmt.Sprintf("%s%0*d", marker, idDigits, 0))
		attributes.PutInt("smtp.status_code", int64(200+rnd.IntN(350)))
		attributes.PutBool("tls", rnd.IntN(2) == 0)
		attributes.PutInt("network.peer.port", int64(rnd.IntN(65536)))
		attributes.PutDouble("rtt", float64(rnd.IntN(1000))/1000)
		attributes.PutStr("code.function", "deliver")

		var body strings.Builder
		for length := (size - allButBody) / 2 * (50 + rnd.IntN(100)) / 50; body.Len() < length; {
			body.WriteString(words[rnd.IntN(len(words))] + " ")
		}
		record.Body().SetStr(body.String())
	}
	return logs
}
