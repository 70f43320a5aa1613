package script

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// roomy has a time limit that no test reaches by accident on a loaded machine.
var roomy = limits{Time: time.Minute, Memory: 32 << 20, Events: 1000, Bytes: 1 << 20}

func testPool(t *testing.T, l limits) *pool {
	p := newPool(l, time.Hour)
	t.Cleanup(p.closeIdle)
	return p
}

func compile(t *testing.T, p *pool, body string) *Script {
	t.Helper()
	s, err := p.compile("function(sub_tags, pub_tags, data) {" + body + "}")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func inputs(data ...string) (events []Input) {
	for _, d := range data {
		events = append(events, Input{Tags: []string{"pub"}, Data: []byte(d)})
	}
	return events
}

func runAll(t *testing.T, s *Script, data ...string) (all []Output) {
	t.Helper()
	for events := inputs(data...); len(all) < len(events); {
		outputs, err := s.Run(t.Context(), []string{"sub"}, events[len(all):])
		if err != nil || len(outputs) == 0 {
			t.Errorf("Run gave %d outputs and %v", len(outputs), err)
			return make([]Output, len(events))
		}
		all = append(all, outputs...)
	}
	return all
}

func wantData(t *testing.T, out Output, want string) {
	t.Helper()
	if out.Failure != "" || len(out.Published) != 1 || string(out.Published[0].Data) != want {
		t.Errorf("got %.300q, want one event with %.300s", out, want)
	}
}

// wantFailure runs body for the middle one of three events, which alone must fail.
func wantFailure(t *testing.T, p *pool, body, want string) {
	t.Helper()
	s := compile(t, p, `publish("t", [], data); if (data == 2) {`+body+`}`)
	outputs := runAll(t, s, "1", "2", "3")
	wantData(t, outputs[0], "1")
	if out := outputs[1]; !strings.Contains(out.Failure, want) || len(out.Failure) > 500 || len(out.Published) > 0 {
		t.Errorf("%s: got %d events and %q, want none and %q", body, len(out.Published), out.Failure, want)
	}
	wantData(t, outputs[2], "3")
}

func TestForms(t *testing.T) {
	p := testPool(t, roomy)
	const body = `{ publish("a", s.concat(p), d); publish("b", null, "x") }`
	want := []Output{{Published: []Event{{"a", []string{"sub", "pub"}, []byte(`{"n":1}`)}, {"b", nil, []byte(`"x"`)}}}}
	for _, form := range []string{
		"function(s, p, d) %s", "function named(s, p, d) %s;", "(s, p, d) => %s // done", "(function(s, p, d) %s);;",
		"\ufeff// first\r\n\r\nfunction(s, p, d)\r\n%s; /* last */\r\n", "async (s, p, d) => { await 0; %s }",
	} {
		s, err := p.compile(fmt.Sprintf(form, body))
		if err != nil {
			t.Errorf("%q: %v", form, err)
		} else if got := runAll(t, s, `{ "n": 1 }`); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %q", form, got)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	p := testPool(t, roomy)
	for source, want := range map[string]string{
		"":                                            "one function",
		"42":                                          "one function",
		"var f = function() {}":                       "one function",
		"function() {}, function() {}":                "one function",
		"function() {}; for (;;);":                    "one function",
		"function() { for (;;); }()":                  "one function",
		"function*() {}":                              "one function",
		"function() { ) }":                            "line 1, column 14: Unexpected token )",
		"function() {\n\n  a b }":                     "line 3, column 5: Unexpected identifier",
		"function() {\nlet a; let a }":                "line 2",
		"function() {\nreturn /(/ }":                  "line 2",
		strings.Repeat(" ", maxSource+1):              "256 KiB",
		"() =>" + strings.Repeat("(", 2e5):            "does not compile",
		"() => a" + strings.Repeat(".a()", 6e4) + "=": "does not compile",
	} {
		if _, err := p.compile(source); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", source, err, want)
		}
	}
}

func TestFailures(t *testing.T) {
	p := testPool(t, roomy)
	for body, want := range map[string]string{
		"\n\ndata.a.b":                            "line 3: TypeError",
		`throw "a\nb" + "c".repeat(1e5)`:          "a bccc",
		`throw {toString() { throw 1 }}`:          "no text",
		`throw Symbol("s")`:                       "threw",
		`throw null`:                              "null",
		`return Promise.reject(Error("no"))`:      "Error: no",
		`return new Promise(() => {})`:            "never settles",
		`publish()`:                               "type must be",
		`publish("", [], 1)`:                      "type must be",
		`publish("t", "a", 1)`:                    "array of strings",
		`publish("t", [1], 1)`:                    "array of strings",
		`publish("t", new Array(4e9), 1)`:         "array of strings",
		`publish("t", [])`:                        "data is missing",
		`let a = [0]; publish("t", [], a[0] = a)`: "circular",
	} {
		wantFailure(t, p, body, want)
	}
	for _, out := range runAll(t, compile(t, p, ""), "", "{", "1 2", "\"\xff\"", strings.Repeat("[", 1e6)) {
		if !strings.Contains(out.Failure, "not JSON") {
			t.Errorf("got %q", out)
		}
	}
}

func TestTimeLimit(t *testing.T) {
	l := roomy
	l.Time = time.Second
	for name, body := range map[string]string{
		"loop":   `for (;;) try { for (;;); } catch {}`,
		"regexp": `/^(a|a?)+\1(?=b)/.test("a".repeat(60))`,
		"reason": `throw {toString() { for (;;); }}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantFailure(t, testPool(t, l), body, "time limit of 1s")
		})
	}
}

func TestMemoryLimit(t *testing.T) {
	p := testPool(t, roomy)
	for _, body := range []string{
		`for (const a = [];;) a.push(new ArrayBuffer(1e5))`,
		`for (let s = "x";;) try { s = [s, s].join("") } catch {}`,
		`new ArrayBuffer(2e8)`,
		`for (const kept = new ArrayBuffer(4e7); kept.byteLength;);`,
		`const kept = new ArrayBuffer(4e7); publish("t", [], 1); return kept`,
		`"x".repeat(2e8)`,
	} {
		wantFailure(t, p, body, "memory limit of 32 MiB")
	}

	// Garbage does not count, be it this event's or an earlier one's.
	s := compile(t, p, `const kept = new ArrayBuffer(8e6);
		for (let i = 0; i < 5000; i++) new ArrayBuffer(1e4); publish("t", [], kept.byteLength)`)
	for _, out := range runAll(t, s, "1", "2", "3") {
		wantData(t, out, "8000000")
	}
}

func TestRecursionLimit(t *testing.T) {
	p := testPool(t, limits{Time: time.Minute, Memory: 512 << 20, Events: 1, Bytes: 100})
	for _, body := range []string{
		`(function f() { try { f() } catch {} })()`,
		`(function f() { [1].map(f) })()`,
		`JSON.parse("[".repeat(1e6))`,
		`const a = []; a.push(a); a.flat(Infinity)`,
	} {
		wantFailure(t, p, body, "recursion limit")
	}
	wantFailure(t, p, `eval("[".repeat(1e6))`, "the script")
}

func TestPublishLimits(t *testing.T) {
	p := testPool(t, roomy)
	wantFailure(t, p, `for (let i = 0; i < 1000; i++) try { publish("t", [], 1) } catch {}`, "limit of 1000 published")
	wantFailure(t, p, `for (;;) publish("t", [], "x".repeat(1e5))`, "limit of 1 MiB")
	wantFailure(t, p, `for (;;) publish("t", ["x".repeat(1e5)], 1)`, "limit of 1 MiB")
	out := runAll(t, compile(t, p, `for (let i = 0; i < 1000; i++) publish("t", [], i)`), "1")[0]
	if len(out.Published) != 1000 {
		t.Errorf("at the limit: %d events, %q", len(out.Published), out.Failure)
	}
}

func TestRunTakesALeadingPart(t *testing.T) {
	p := testPool(t, roomy)
	for _, c := range []struct {
		body, data  string
		given, most int
	}{
		{`for (let i = 0; i < 1000; i++) publish("t", [], i)`, "1", 20, 10},
		{`publish("t", [], "x".repeat(1e6))`, "1", 20, 5},
		{`for (const end = Date.now() + 110; Date.now() < end;);`, "1", 3, 1},
		{``, `"` + strings.Repeat("x", 6e5) + `"`, 3, 1},
		{``, "1", batchEvents + 1, batchEvents},
	} {
		outputs, err := compile(t, p, c.body).Run(t.Context(), nil, slices.Repeat(inputs(c.data), c.given))
		if err != nil || len(outputs) < 1 || len(outputs) > c.most {
			t.Errorf("%s: %d outputs and %v, want 1 to %d", c.body, len(outputs), err, c.most)
		}
	}
}

func TestNothingCarriesOver(t *testing.T) {
	s, err := testPool(t, roomy).compile(`function self(sub_tags, pub_tags, data) {
		const pattern = /a/g, template = (t => t)` + "`a`" + `;
		const places = [globalThis, self, Object.prototype, Array.prototype, String.prototype,
			JSON, Math, publish, sub_tags, pub_tags, pattern, template];
		publish("t", [], [places.some(p => p.mark), typeof leak, pattern.test("a"), sub_tags.length, template[0]]);
		places.forEach(p => p.mark = true);
		leak = 1; sub_tags.push("x"); template[0] = "b"; JSON.stringify = publish = null;
		if (data) throw 1;
	}`)
	if err != nil {
		t.Fatal(err)
	}
	outputs := runAll(t, s, "0", "0", "1", "0")
	for _, i := range []int{0, 1, 3} {
		wantData(t, outputs[i], `[false,"undefined",true,1,"a"]`)
	}
}

func TestNoWayOut(t *testing.T) {
	t.Setenv("TZ", "Asia/Tokyo")
	// Reading this as a source map would be an error.
	path := filepath.Join(t.TempDir(), "map")
	if err := os.WriteFile(path, []byte("not a source map"), 0o600); err != nil {
		t.Fatal(err)
	}
	comment := "//# sourceMappingURL=file://" + path
	source := `() => publish("t", [], [Object.keys(globalThis), new Date(0).getHours(), eval("1\n` + comment + `")])`
	s, err := testPool(t, roomy).compile(source + "\n" + comment)
	if err != nil {
		t.Fatal(err)
	}
	wantData(t, runAll(t, s, "1")[0], `[["publish"],0,1]`)
}

func TestWhatSurvives(t *testing.T) {
	p := testPool(t, roomy)
	echo := compile(t, p, `publish("t", [], data)`)
	for _, same := range []string{
		`{"z":1,"a":{"y":[],"b":{}},"__proto__":{"x":null},"toJSON":true,"":false}`,
		`[9007199254740991,9007199254740993,-123456789012345678901234567890,0.1,1e+21]`,
		`"é😀 <&> \"\\\n\u0000 \ud800"`,
	} {
		wantData(t, runAll(t, echo, same)[0], same)
	}
	wantData(
		t,
		runAll(t, echo, "{\"a\": 0,\r\n\"7\": [1.0, -0, 1e400], \"a\": \"\\u00e9\\/\", \"\\ud800\": 1}")[0],
		"{\"7\":[1,0,null],\"a\":\"é/\",\"\ufffd\":1}",
	)

	s := compile(t, p, `publish("t", [], [typeof data[0], "#" + data[1], JSON.stringify(data), data[1] + 1n])`)
	wantData(
		t,
		runAll(t, s, "[1,9007199254740993]")[0],
		`["number","#9007199254740993","[1,9007199254740993]",9007199254740994]`,
	)
}
