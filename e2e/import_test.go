package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestAShippersBacklogSurvivesExportAndImport(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	o := operated{t: t, Daemon: testkit.Start(t, queueConfig(sink.URL+"/logs", "format: elasticsearch"))}
	o.MustCtl("stop", "q")
	actions := `{"index":{"_index":"a","_id":"1"}}` + "\n" + `{"v": 1.0}` + "\n" + `{"delete":{"_index":"a","_id":"1"}}`
	o.Post("/queues/q/_bulk", actions+"\n").Want(200)
	o.Publish("q", `{"plain":true}`)
	o.refuses("export q", "`hubctl export q --json`, and `hubctl import`")

	saved := o.MustCtl("export", "q", "--json")
	o.prints("clear q", "q: removed 3 items")
	o.prints("import q "+o.WriteFile("saved.ndjson", saved), "Imported 3 items into q")
	if got := o.MustCtl("export", "q", "--json"); got != saved {
		t.Fatalf("%s\ncame back as\n%s", saved, got)
	}
}

func TestImportTakesFilesAsTheyAreSaved(t *testing.T) {
	o := operate(t, "id: q, format: custom")
	o.MustCtl("stop", "q")
	record := `{"id":"` + strings.Repeat("1", 32) + `","time":"2027-01-02T03:04:05.000000006Z","kind":"%s",` +
		`"type":"t","tags":["a","b"],"method":"PUT","path":"/a%%20b","query":"c=d","headers":{"X-A":["1","2"]},%s}` + "\n"
	want := fmt.Sprintf(record, "json", `"body":"{\"é\": 1.50}"`) + fmt.Sprintf(record, "raw", `"body_base64":"/wA="`)

	var pretty bytes.Buffer
	for line := range strings.Lines(want) {
		if err := json.Indent(&pretty, []byte(line), "", "  "); err != nil {
			t.Fatal(err)
		}
	}
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(want)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"plain": want, "indented": pretty.String(), "UTF-16": string(wide),
		"Windows": "\uFEFF" + strings.ReplaceAll(want, "\n", "\r\n\r\n"), "no line end": strings.TrimSpace(want),
	} {
		if r := o.CtlStdin(text, "import", "q", "--json"); r.Stdout != `{"count":2}`+"\n" {
			t.Fatalf("%s: %+v", name, r)
		}
		if got := o.MustCtl("export", "q", "--json") + "\n"; got != want {
			t.Errorf("%s: got\n%s", name, got)
		}
		o.MustCtl("clear", "q")
	}
}

func TestImportNamesABadRecordAndStoresNothing(t *testing.T) {
	o := operate(t, "id: q")
	o.MustCtl("stop", "q")
	good := func(size int) string {
		return strings.Repeat(`{"kind":"json","body":{"text":"`+strings.Repeat("x", size)+"\"}}\n\n", 4)
	}
	large := o.WriteFile("large.ndjson", good(600<<10)+"[]\n")
	o.refuses("import q "+large, "large.ndjson:9: this is an array")
	for record, message := range map[string]string{
		`{"kind":"json","body":"{\"a\":"}`:                       "the body is not JSON",
		`{"kind":"json","body":"{}",}`:                           "this is not JSON",
		`{"kind":"json","body":"{}"`:                             "the record is cut short",
		`{"level":"info","body":"text"}`:                         "this is not a record",
		`[{"kind":"json","body":"{}"}]`:                          "this is an array",
		`{"kind":"json","body":"{}","id":"7"}`:                   `"7" is not an event id`,
		`{"kind":"JSON","body":"{}"}`:                            `the kind is "JSON"`,
		`{"kind":"json","body":"{}","time":"2027/01/02"}`:        "time must be an RFC 3339 time",
		`{"kind":"raw","body":"text"}`:                           "the queue q takes JSON only",
		`{"kind":"action","body":"{\"index\":{}}"}`:              "the body must be an action line",
		`{"kind":"json","body":"{}","headers":{"A":["b\r\nc"]}}`: `the header "A"`,
	} {
		file := o.WriteFile("bad.ndjson", good(1)+record+"\n")
		o.refuses("import q "+file, "bad.ndjson:9: "+message)
	}
	mended := o.WriteFile("mended.ndjson", `{"kind":"raw","body":"{\"v\":null}"}`)
	o.prints("import q --dry-run "+mended, "Would import 1 item into q")
	o.prints("count q", "0")
	o.prints("import q "+mended, "Imported 1 item into q")
	o.prints("export q --where v==nil", `{"v":null}`)
}
