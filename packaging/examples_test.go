// Package packaging tests what is shipped beside the programs: the Debian
// package and the example configurations.
package packaging

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/schema"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	must(t, err)
	return string(data)
}

// configsIn returns the file if it has any of a hub's keys, and a copy of the hub.yaml of each ConfigMap in it.
func configsIn(t *testing.T, file string) (configs []string) {
	var hub struct{ Properties map[string]json.RawMessage }
	must(t, json.Unmarshal(schema.JSON(), &hub))
	for documents := yaml.NewDecoder(strings.NewReader(read(t, file))); ; {
		var document map[string]yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return configs
		} else if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		for key := range document {
			if hub.Properties[key] != nil {
				return []string{file}
			}
		}
		if node := document["data"]; document["kind"].Value == "ConfigMap" {
			var data map[string]string
			must(t, node.Decode(&data))
			if text, ok := data["hub.yaml"]; ok {
				configs = append(configs, filepath.Join(t.TempDir(), filepath.Base(file)))
				must(t, os.WriteFile(configs[len(configs)-1], []byte(text), 0o600))
			}
		}
	}
}

func TestEveryConfigurationIsValid(t *testing.T) {
	t.Parallel()
	var checked []string
	for _, root := range []string{"../examples", "../packaging"} {
		must(t, filepath.WalkDir(root, func(file string, _ fs.DirEntry, err error) error {
			if ext := filepath.Ext(file); err != nil || ext != ".yaml" && ext != ".yml" {
				return err
			}
			for _, config := range configsIn(t, file) {
				config, err = filepath.Abs(config)
				must(t, err)
				r := testkit.Hubd(t, "check", "--no-secrets", "--config", config)
				// That example is a program of its own, with one handler more than hubd.
				ownHandler := file == "../examples/handler/hub.yaml" && strings.Count(r.Stderr, "\n") == 1 &&
					strings.Contains(r.Stderr, "has no handler")
				if r.Code != 0 && !ownHandler {
					t.Errorf("%s:\n%s", file, r.Stderr)
				}
				checked = append(checked, file)
			}
			return nil
		}))
	}
	for _, file := range []string{
		"../packaging/hub.yaml", "../examples/csv/hub.yaml", "../examples/kubernetes/bulkhub.yaml",
	} {
		if !slices.Contains(checked, file) {
			t.Errorf("%s was not checked, only %v", file, checked)
		}
	}
}

func TestOpenSearchExample(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.Index()
	local := strings.NewReplacer("http://127.0.0.1:9200", search.URL, "logs-%Y.%m.%d", index)
	d := testkit.Start(t, local.Replace(read(t, "../examples/opensearch/hub.yaml")))
	d.Publish("logs", testkit.Events(0, 2500)...)
	search.WaitCount(index, 2500)
}

func TestCSVExample(t *testing.T) {
	t.Parallel()
	sink, rows := testkit.NewSink(t), read(t, "../examples/csv/rows.csv")
	config := strings.ReplaceAll(read(t, "../examples/csv/hub.yaml"), "http://127.0.0.1:8080", sink.URL)
	d := testkit.Start(t, config, testkit.WithFile("rows.csv", rows))
	d.MustCtl("publish", "report", "--split", "csv", "--skip-header", "rows.csv")
	const row = "2026-03-01T09:00:00Z,1042,accepted"
	d.Post("/queues/report?split=csv", row).Want(202)
	d.MustCtl("drain", "report")
	got := sink.WaitRequests(1)[0]
	if want := rows + row + "\n"; got.Body != want || got.Header.Get("Content-Type") != "text/csv" {
		t.Errorf("got %q as %s, want %q as text/csv", got.Body, got.Header.Get("Content-Type"), want)
	}
}
