// Command otelexporter runs the OpenTelemetry Collector's Elasticsearch exporter, without the rest of the Collector.
// It exports each line of its input as a log record, with the line's field n as an attribute.
//
//	otelexporter URL TOKEN INDEX
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/elasticsearchexporter"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.uber.org/zap"
)

func main() {
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, token, index string) error {
	factory := elasticsearchexporter.NewFactory()
	config := factory.CreateDefaultConfig()
	keys := confmap.NewFromStringMap(map[string]any{
		"endpoint": url, "user": "any", "password": token, "logs_index": index,
		"sending_queue": map[string]any{"batch": map[string]any{"flush_timeout": "100ms"}}, // The default is 10 s.
	})
	if err := keys.Unmarshal(config); err != nil {
		return err
	}
	settings := exporter.Settings{
		ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings(),
	}
	settings.Logger = zap.NewExample()
	logs, err := factory.CreateLogs(ctx, settings, config)
	if err != nil {
		return err
	}
	if err := logs.Start(ctx, componenttest.NewNopHost()); err != nil {
		return err
	}
	if err := export(ctx, logs); err != nil {
		return err
	}
	return logs.Shutdown(ctx)
}

// export hands over all the lines at once, since the exporter's queue refuses more than a few calls at a time.
func export(ctx context.Context, to exporter.Logs) error {
	batch := plog.NewLogs()
	records := batch.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords()
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var event struct{ N int64 }
		if err := json.Unmarshal(lines.Bytes(), &event); err != nil {
			return err
		}
		record := records.AppendEmpty()
		record.SetTimestamp(pcommon.NewTimestampFromTime(time.Now()))
		record.Body().SetStr(lines.Text())
		record.Attributes().PutInt("n", event.N)
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return to.ConsumeLogs(ctx, batch)
}
