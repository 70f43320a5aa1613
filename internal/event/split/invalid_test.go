package split

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/queue"
)

// keepingInvalid returns the items of a body, with a ! before each invalid one.
func keepingInvalid(t *testing.T, mode Mode, body string) ([]string, error) {
	t.Helper()
	s := NewScanner(mode, []byte(body))
	s.KeepInvalid = true
	items, err := s.Next(nil, len(body)+1)
	var got []string
	for _, item := range items {
		text := string(item.Data)
		if item.Kind == queue.Raw {
			text = "!" + text
			if reason := item.Meta.Rejection.Reason; reason == "" || strings.Contains(reason, "on_invalid") {
				t.Errorf("%q has the reason %q", item.Data, reason)
			}
		} else if mode == Values && !(json.Valid(item.Data) && utf8.Valid(item.Data)) {
			t.Errorf("%q gave the item %q", body, item.Data)
		}
		got = append(got, text)
	}
	return got, err
}

var mixedBodies = []struct {
	mode Mode
	body string
	want []string
}{
	{Values, "{}\r\n{\"v\":NaN}\r\n\r\n1", []string{"{}", `!{"v":NaN}`, "1"}},
	{Values, "{\"cut\":\n{\"a\":1}\n{\"b\":2}\n", []string{`!{"cut":`, `{"a":1}`, `{"b":2}`}},
	{Values, "404 not found\n{} and more\n{} {} 1", []string{"!404 not found", "!{} and more", "{}", "{}", "1"}},
	{Values, "\"caf\xe9\"\n{\n\"a\":1\n}\nend", []string{"!\"caf\xe9\"", `{"a":1}`, "!end"}},
	{Values, "[\n[\n{}\n", []string{"![", "![", "{}"}},
	{
		Actions, "{\"index\":{}}\n{\"v\":NaN}\n{\"index\":{}}\n{}\n",
		[]string{"!{\"index\":{}}\n{\"v\":NaN}", "{\"index\":{}}\n{}"},
	},
}

func TestKeepInvalid(t *testing.T) {
	for _, c := range mixedBodies {
		if got, err := keepingInvalid(t, c.mode, c.body); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q, %v; want %q", c.body, got, err, c.want)
		}
		for _, size := range []int{1, 12, 1000} {
			options := ChunkOptions{Size: size, KeepInvalid: true}
			chunks, err := chunksOf(iotest.OneByteReader(strings.NewReader(c.body)), c.mode, options)
			var got []string
			for _, chunk := range chunks {
				items, _ := keepingInvalid(t, c.mode, string(chunk.Body))
				got = append(got, items...)
			}
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%q in chunks of %d: got %q, %v; want %q", c.body, size, got, err, c.want)
			}
		}
	}
	_, err := keepingInvalid(t, Values, "\x1f\x8b\x08\x00")
	wantError(t, err, 1, "gzip")
	_, err = keepingInvalid(t, Values, "\x28\xb5\x2f\xfd\x04\x58")
	wantError(t, err, 1, "zstd")
	_, err = keepingInvalid(t, Values, strings.Repeat("'\n", maxInvalid+1))
	wantError(t, err, maxInvalid+1, "more than 100000 lines")
}

// FuzzKeepInvalid checks that no byte but white space is lost.
func FuzzKeepInvalid(f *testing.F) {
	for _, c := range mixedBodies {
		f.Add(c.body)
	}
	visible := func(text string) []byte {
		text = strings.ReplaceAll(text, bom, "")
		return slices.DeleteFunc([]byte(text), func(c byte) bool { return spaceClass[c] != 0 || c == '!' })
	}
	f.Fuzz(func(t *testing.T, body string) {
		items, err := keepingInvalid(t, Values, body)
		isWhole := err == nil && bytes.Equal(visible(strings.Join(items, "\n")), visible(body))
		if !isWhole && Misencoded([]byte(body)) == "" {
			t.Errorf("%q gave %q, %v", body, items, err)
		}
	})
}

func TestAHeaderThatIsNotTheFirstLine(t *testing.T) {
	for input, advice := range map[string]string{
		"sep=;\r\na;b\r\n1;2\r\n":                 "sep= line above its header",
		bom + "\"sep=,\"\na\n1\n":                 "--skip-header=2 ",
		"Sales\n\na,b\n1,2\n":                     "--skip-header=2 ",
		"Sales,,\n,,\na,b,c\n1,2,3\n":             "--skip-header=3 ",
		"Sales, 2027\nBy day\na\tb\n1\t2\n3\t4\n": "--skip-header=3 ",
		"Sales, 2027\na,b,c,d\n1,2,3,4\n":         "title above its header",
		"a,b\n1,2\n3,4\n":                         "",
		"a;b\n1,5;2,5\n3,5;4,5\n":                 "",
		",a\n0,x\n1,y\n":                          "",
		"a,b\nrow,1,2\nrow,3,4\n":                 "",
		"note\n\"x,y\"\n\"z,w\"\n":                "",
		"note\nx\ny;z\n":                          "",
		"a,b\n":                                   "",
	} {
		chunks, err := chunksOf(strings.NewReader(input), CSV, ChunkOptions{SkipHeader: 1, CheckHeader: true})
		if advice == "" && err != nil {
			t.Errorf("%q: %v", input, err)
		}
		if advice != "" && (len(chunks) > 0 || err == nil || !strings.Contains(err.Error(), advice)) {
			t.Errorf("%q: got %v, %v; want a refusal with %q", input, chunks, err, advice)
		}
	}
}
