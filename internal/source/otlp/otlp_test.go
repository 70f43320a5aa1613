package otlp

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

func convertWith(t testing.TB, format *encoding, body []byte, add func([]queue.Item) error) error {
	return source{decoding: semaphore.NewWeighted(maxElements)}.convert(t.Context(), format, bytes.Clone(body), add)
}

func eventsOf(t testing.TB, format *encoding, body []byte) (events []string, err error) {
	err = convertWith(t, format, body, func(items []queue.Item) error {
		for _, item := range items {
			events = append(events, string(item.Data))
		}
		return nil
	})
	return events, err
}

func inProtobuf(t testing.TB, logs plog.Logs) []byte {
	t.Helper()
	body, err := new(plog.ProtoMarshaler).MarshalLogs(logs)
	if err != nil {
		t.Fatal(err)
	}
	return body
}

const sample = `{"resourceLogs":[{
"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"shop"}}]},
"scopeLogs":[{
  "scope":{"name":"cart","version":"1.0","attributes":[{"key":"a.b","value":{"boolValue":true}}]},
  "logRecords":[{
    "timeUnixNano":"1798848000123456789","observedTimeUnixNano":"1","severityNumber":17,"severityText":"ERROR",
    "traceId":"5B8EFFF798038103D269B633813FC60C","spanId":"eee19b7ec3c1b174","eventName":"declined",
    "body":{"stringValue":"say \"no\"\n"},"futureField":1,
    "attributes":[
      {"key":"code.function","value":{"intValue":"9007199254740993"}},
      {"key":"code","value":{"kvlistValue":{"values":[{"key":"function","value":{"doubleValue":0.5}}]}}},
      {"key":"","value":{}},
      {"key":"list","value":{"arrayValue":{"values":[{"intValue":1},{"arrayValue":{}},{"bytesValue":"AAE="}]}}},
      {"key":"day","value":{"stringValue":"2027-01-02"}},
      {"key":"phone","value":{"stringValue":"1234-5678"}}]}]
},{
  "logRecords":[{"observedTimeUnixNano":1798848000000000000,"body":{"kvlistValue":{"values":[
    {"key":"n","value":{"intValue":1}},{"key":"x","value":{"doubleValue":"NaN"}}]}}}]
}]}]}`

func sampleInProtobuf(t testing.TB) []byte {
	logs, err := new(plog.JSONUnmarshaler).UnmarshalLogs([]byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	return inProtobuf(t, logs)
}

func TestEachRecordIsOneEvent(t *testing.T) {
	want := `{"@timestamp":"2027-01-02T00:00:00.123456789Z","severity":{"text":"ERROR","number":17},` +
		`"body":"say \"no\"\n","eventName":"declined",` +
		`"traceId":"5b8efff798038103d269b633813fc60c","spanId":"eee19b7ec3c1b174",` +
		`"attributes":{"code@function":"9007199254740993","code@function@2":"0.5","_":null,` +
		`"list":["1","[]","AAE="],"day":"2027-01-02 ","phone":"1234-5678"},` +
		`"resource":{"service@name":"shop"},` +
		`"instrumentationScope":{"name":"cart","version":"1.0","attributes":{"a@b":"true"}}}` + "\n" +
		`{"@timestamp":"2027-01-02T00:00:00Z","severity":{"text":"","number":0},"body":"{\"n\":1,\"x\":\"NaN\"}",` +
		`"attributes":{},"resource":{"service@name":"shop"},"instrumentationScope":{"name":""}}`
	bodies := map[*encoding][]byte{jsonEncoding: []byte("\uFEFF" + sample), protobufEncoding: sampleInProtobuf(t)}
	for format, body := range bodies {
		if events, err := eventsOf(t, format, body); err != nil || strings.Join(events, "\n") != want {
			t.Errorf("%s gave %v and\n%s, want\n%s", format.contentType, err, strings.Join(events, "\n"), want)
		}
	}
}

func TestARecordWithNoTimeGetsItsArrival(t *testing.T) {
	before := time.Now()
	events, err := eventsOf(t, jsonEncoding, []byte(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{}]}]}]}`))
	if err != nil || len(events) != 1 || gjson.Get(events[0], `\@timestamp`).Time().Before(before.Round(0)) {
		t.Errorf("got %q, %v", events, err)
	}
}

func TestAnEmptyRequestSucceeds(t *testing.T) {
	for format, body := range map[*encoding]string{jsonEncoding: "{}", protobufEncoding: ""} {
		if events, err := eventsOf(t, format, []byte(body)); err != nil || len(events) > 0 {
			t.Errorf("%s gave %q, %v", format.contentType, events, err)
		}
	}
}

// within wraps a protobuf message in fields with these numbers, the outermost first.
func within(content []byte, numbers ...protowire.Number) []byte {
	for i := len(numbers) - 1; i >= 0; i-- {
		content = protowire.AppendBytes(protowire.AppendTag(nil, numbers[i], protowire.BytesType), content)
	}
	return content
}

func withRecord(record string) string {
	return `{"resourceLogs":[{"scopeLogs":[{"logRecords":[` + record + `]}]}]}`
}

func TestRefusals(t *testing.T) {
	deep := []protowire.Number{1, 2, 2, 5}
	for range 1000 {
		deep = append(deep, 5, 1)
	}
	emptyRecords := bytes.Repeat(within(nil, 2), maxElements+1)

	longNames := plog.NewLogs()
	record := longNames.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty()
	inner := record.Attributes().PutEmptyMap(strings.Repeat("x", 1<<20))
	for i := range 70 {
		inner.PutBool(strings.Repeat("y", i+1), true)
	}
	largeResource := plog.NewLogs()
	resource := largeResource.ResourceLogs().AppendEmpty()
	resource.Resource().Attributes().PutStr("a", strings.Repeat("x", 1<<20))
	records := resource.ScopeLogs().AppendEmpty().LogRecords()
	for range 300 {
		records.AppendEmpty()
	}

	for i, c := range []struct {
		format *encoding
		body   string
		code   fault.Code
		cause  string
	}{
		{protobufEncoding, sample, fault.Invalid, "malformed"},
		{protobufEncoding, string(sampleInProtobuf(t)[:50]), fault.Invalid, "cut short"},
		{protobufEncoding, string(within([]byte("short"), 1, 2, 2, 9)), fault.Invalid, "not an OTLP"},
		{protobufEncoding, string(within(nil, deep...)), fault.Invalid, "too deep"},
		{protobufEncoding, string(within(emptyRecords, 1, 2)), fault.TooLarge, "smaller batches"},
		{protobufEncoding, string(within(emptyRecords, 1, oldScopeLogs)), fault.TooLarge, "smaller batches"},
		{protobufEncoding, string(inProtobuf(t, longNames)), fault.TooLarge, "attribute names"},
		{protobufEncoding, string(inProtobuf(t, largeResource)), fault.TooLarge, "with its resource"},
		{jsonEncoding, "", fault.Invalid, "one JSON object"},
		{jsonEncoding, "{}\n{}", fault.Invalid, "one JSON object"},
		{jsonEncoding, `{"message":"hello"}`, fault.Invalid, "no resourceLogs"},
		{jsonEncoding, `{"resourceLogs":"hunter2"}`, fault.Invalid, "not an OTLP"},
		{jsonEncoding, withRecord(`{"traceId":"W47/95gDgQPSabYzgT/GDA=="}`), fault.Invalid, "in hex, not base64"},
		{jsonEncoding, withRecord(`{"spanId":"7uGbfsPBsXQ=aaaa"}`), fault.Invalid, "in hex, not base64"},
		{jsonEncoding, withRecord(`{"body":"hunter2"}`), fault.Invalid, `{"stringValue":"text"}`},
		{jsonEncoding, `{"resourceLogs":` + strings.Repeat("[", 1000), fault.Invalid, "512 deep"},
	} {
		err := convertWith(t, c.format, []byte(c.body), func([]queue.Item) error { return nil })
		if !fault.Is(err, c.code) || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("case %d: got %v, want %s with %q", i, err, c.code, c.cause)
		}
	}
}

func TestAPassingFailureGetsAStatusThatClientsRetry(t *testing.T) {
	for _, err := range []error{
		errors.New("the disk failed"),
		fault.New(fault.Timeout, "slow"),
		fault.New(fault.QueueFull, "full"),
		fault.New(fault.Overloaded, "busy"),
	} {
		w := httptest.NewRecorder()
		writeError(w, httptest.NewRequest(http.MethodPost, "/", nil), err)
		if w.Code != http.StatusServiceUnavailable || w.Header().Get("Retry-After") == "" {
			t.Errorf("%v gave %d, %v", err, w.Code, w.Header())
		}
	}
}

// checkEvents checks that every event of a body, if it is taken, is one line of JSON with no name twice.
func checkEvents(t *testing.T, format *encoding, body []byte) {
	events, _ := eventsOf(t, format, body)
	for _, event := range events {
		isValid := json.Valid([]byte(event)) && jsontext.Value(event).IsValid() && utf8.ValidString(event)
		if !isValid || strings.ContainsAny(event, "\r\n") {
			t.Fatalf("%q gave the event %q", body, event)
		}
	}
}

func TestRandomEdits(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 2))
	message := sampleInProtobuf(t)
	values := regexp.MustCompile(`"[^"]*"|\d+|\{\}|true`).FindAllStringIndex(sample, -1)
	replacements := []string{`null`, `1`, `-1e99`, `""`, `"."`, `[]`, `[null,1]`, `{}`, `{"":1}`, `"\ud800"`}
	for range 1000 {
		edited := bytes.Clone(message)
		edited[rnd.IntN(len(edited))] = byte(rnd.Uint32())
		checkEvents(t, protobufEncoding, edited)

		at := values[rnd.IntN(len(values))]
		checkEvents(t, jsonEncoding, []byte(sample[:at[0]]+replacements[rnd.IntN(len(replacements))]+sample[at[1]:]))
	}
}

func FuzzConvert(f *testing.F) {
	f.Add([]byte(sample), true)
	f.Add(sampleInProtobuf(f), false)
	f.Fuzz(func(t *testing.T, body []byte, isJSON bool) {
		if isJSON {
			checkEvents(t, jsonEncoding, body)
		} else {
			checkEvents(t, protobufEncoding, body)
		}
	})
}

func BenchmarkConvert(b *testing.B) {
	logs := plog.NewLogs()
	records := logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords()
	for i := range 500 {
		record := records.AppendEmpty()
		record.SetTimestamp(pcommon.NewTimestampFromTime(time.Now()))
		record.SetTraceID(pcommon.TraceID{1})
		record.Body().SetStr(strings.Repeat("some words ", 14))
		for _, key := range []string{"http.request.method", "url.path", "code.function"} {
			record.Attributes().PutStr(key, "a value")
			record.Attributes().PutInt(key+".n", int64(i))
		}
	}
	body := inProtobuf(b, logs)
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		if err := convertWith(b, protobufEncoding, body, func([]queue.Item) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
}
