package split

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// reference is the item that the standard library makes of one JSON value.
func reference(value []byte) string {
	value = bytes.Trim(value, " \t\r\n")
	if !bytes.ContainsAny(value, "\r\n") {
		return string(value)
	}
	var out bytes.Buffer
	_ = json.Compact(&out, value)
	return out.String()
}

// checkJSON compares Values and Elements with the standard library.
func checkJSON(t *testing.T, body []byte) {
	t.Helper()
	if bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) > maxDepth {
		return
	}
	valid := json.Valid(body) && utf8.Valid(body)
	got, err := itemsOf(Values, string(body))
	if valid && (err != nil || !slices.Equal(got, []string{reference(body)})) {
		t.Fatalf("%q is valid, but gave %q, %v", body, got, err)
	}
	if !valid && err == nil && len(got) == 1 && !bytes.Contains(body, []byte(bom)) {
		t.Fatalf("%q is not valid, but gave %q", body, got)
	}
	for _, item := range got {
		if !json.Valid([]byte(item)) || !utf8.ValidString(item) || strings.ContainsAny(item, "\r\n") {
			t.Fatalf("%q gave the item %q", body, item)
		}
	}

	elements, elementsErr := itemsOf(Elements, string(body))
	var want []string
	for _, item := range got {
		raw := []json.RawMessage{[]byte(item)}
		if item[0] == '[' {
			_ = json.Unmarshal([]byte(item), &raw)
		}
		for _, r := range raw {
			want = append(want, string(r))
		}
	}
	sameTokens := func(a, b string) bool { return reference([]byte("[\n"+a+"]")) == reference([]byte("[\n"+b+"]")) }
	if (err == nil) != (elementsErr == nil) || err == nil && !slices.EqualFunc(elements, want, sameTokens) {
		t.Fatalf("%q: the elements are %q, %v; want %q, %v", body, elements, elementsErr, want, err)
	}
}

// checkModes checks what holds for any body in any mode.
func checkModes(t *testing.T, mode Mode, sent []byte, size int) {
	t.Helper()
	body := bytes.Clone(sent)
	first, second := NewScanner(mode, body), NewScanner(mode, body)
	items, err := drain(&first)
	if again, errAgain := drain(&second); !slices.Equal(items, again) || fmt.Sprint(err) != fmt.Sprint(errAgain) {
		t.Fatalf("%q gave %q, %v, and once rewritten %q, %v", sent, items, err, again, errAgain)
	}
	if before, after := countBreaks(sent, 0, len(sent)), countBreaks(body, 0, len(body)); before != after {
		t.Fatalf("%q had %d line breaks, and now has %d", sent, before, after)
	}
	switch mode {
	case Actions:
		checkActions(t, sent)
	case CSV:
		checkCSV(t, sent, items, err)
	}
	checkChunks(t, mode, sent, size, items, err)
}

func checkActions(t *testing.T, sent []byte) {
	t.Helper()
	s := NewScanner(Actions, bytes.Clone(sent))
	s.Failed = func(int, Action, error) {}
	items, _ := drain(&s)
	for _, item := range items {
		a, err := ParseAction([]byte(item))
		if err != nil || strings.Contains(item, "\r") || bytes.Contains(a.Source, []byte("\n")) ||
			!json.Valid(a.Meta) || json.Valid(a.Source) == (a.Verb == Delete) {
			t.Fatalf("%q gave the item %q: %v", sent, item, err)
		}
	}
}

// checkCSV compares the count of records with encoding/csv's, where the two have the same rules.
func checkCSV(t *testing.T, sent []byte, items []string, err error) {
	t.Helper()
	if bytes.ContainsAny(sent, "\r \t\x00\x1f\uFEFF\uFFFD") {
		return
	}
	r := csv.NewReader(bytes.NewReader(sent))
	r.FieldsPerRecord = -1
	if records, csvErr := r.ReadAll(); csvErr == nil && (err != nil || len(records) != len(items)) {
		t.Fatalf("%q has the records %q, but gave %q, %v", sent, records, items, err)
	}
}

func addSeeds(add func(mode Mode, body []byte)) {
	for _, c := range goodBodies {
		add(c.mode, []byte(c.body))
	}
	for _, c := range badBodies {
		add(c.mode, []byte(c.body))
	}
}

func FuzzJSON(f *testing.F) {
	addSeeds(func(_ Mode, body []byte) { f.Add(body) })
	f.Fuzz(checkJSON)
}

func FuzzModes(f *testing.F) {
	addSeeds(func(mode Mode, body []byte) { f.Add(uint8(mode), body, uint8(0)) })
	f.Fuzz(func(t *testing.T, mode uint8, body []byte, size uint8) {
		checkModes(t, Mode(mode)%(CSV+1), body, int(size)+1)
		_, _ = ParseAction(body) // It must not panic.
	})
}

// Strings are read a word at a time, so every byte is tried at every place in a word.
func TestEveryByteInAString(t *testing.T) {
	for c := range 256 {
		for before := range 17 {
			for _, after := range []string{"", "!#]\x7f é......"} {
				checkJSON(t, fmt.Appendf(nil, `"%s%s%s"`, strings.Repeat("a", before), []byte{byte(c)}, after))
			}
		}
	}
}

func TestRandomEdits(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 2))
	pieces := strings.Split("{|}|[|]|,|:|\"|\\|\\u|\n|\r|\r\n| |0|-|.|e|E+|true|é|\xed\xa0\x80|\xc0\x80|\x00|"+bom, "|")
	for range 4000 {
		c := goodBodies[rnd.IntN(len(goodBodies))]
		body := []byte(c.body)
		for range rnd.IntN(3) {
			at := rnd.IntN(len(body) + 1)
			body = slices.Replace(body, at, min(at+rnd.IntN(2), len(body)), []byte(pieces[rnd.IntN(len(pieces))])...)
		}
		checkJSON(t, body)
		checkModes(t, c.mode, body, 1+rnd.IntN(30))
	}
}
