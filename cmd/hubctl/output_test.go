package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/ctl"
)

// shown returns what show writes to both outputs.
func shown(terminal bool, show func(*output)) string {
	var text strings.Builder
	o := &output{terminal: terminal, stdout: bufio.NewWriter(&text), stderr: &text}
	show(o)
	_ = o.flush()
	return text.String()
}

func FuzzNothingControlsTheTerminal(f *testing.F) {
	for _, seed := range []string{
		"plain é 日本", "\x1b]0;title\x07", "\u009b2J\x9b", "a\r\nb\rc\td\x7f", "\u202egpj", "\xff\xfe", "\ufffd",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		q := ctl.Queue{ID: text, Warning: text, Subqueues: []ctl.Subqueue{{Name: text, Node: text, Error: text}}}
		item := ctl.Item{ID: text, Reason: text, Text: text}
		got := shown(true, func(o *output) {
			o.overview([]ctl.Queue{q}, ctl.Daemon{Warnings: []string{text}})
			o.detail(q.Details()[0], true)
			o.note("%s", text)
			o.fail(errors.New(text))
			_ = errors.Join(o.body(item), o.deadRow(item, true), o.deadLetter(item, true),
				o.printJSON(item), o.jsonLine([]byte(text)))
		})
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool {
			return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
		}) {
			t.Fatalf("a terminal would get %q", got)
		}
		if row := shown(false, func(o *output) { _ = o.deadRow(item, false) }); strings.Count(row, "\n") != 1 {
			t.Fatalf("one row is %q", row)
		}
		if piped := shown(false, func(o *output) { _ = o.body(item) }); piped != strings.TrimSuffix(text, "\n")+"\n" {
			t.Fatalf("a pipe would get %q", piped)
		}
		var back string
		encoded := shown(true, func(o *output) { _ = o.printJSON(text) })
		if err := json.Unmarshal([]byte(encoded), &back); err != nil || utf8.ValidString(text) && back != text {
			t.Fatalf("JSON on a terminal is %q: %v", encoded, err)
		}
	})
}

func TestOverviewOfACluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := ctl.Subqueue{
			State: ctl.Running, Activity: ctl.Retrying, Seconds: 3.2, Error: "503 busy",
			Items: 2, Bytes: 1024, RequestsFailed: 1,
		}
		first, second := failing, failing
		first.Name, first.Node, first.Oldest = "es", "a", time.Now().Add(-time.Minute)
		second.Name, second.Node, second.Oldest = "es.2", "b", time.Now().Add(-time.Hour)
		got := shown(false, func(o *output) {
			o.overview([]ctl.Queue{
				{ID: "es", Dead: 3, Subqueues: []ctl.Subqueue{first, second}},
				{ID: "logs", Dead: 1, Warning: "nearly full", Subqueues: []ctl.Subqueue{
					{Name: "logs", State: ctl.Stopping, Activity: ctl.Sending, Seconds: 1.23, ItemsSent: 7},
				}},
			}, ctl.Daemon{})
		})
		const want = `QUEUE  STATE     STATUS            ITEMS  BYTES    OLDEST  SENT  FAILED  DEAD  NODE
es     running   retrying (in 4s)  2      1.0 KiB  1m0s    0     1       3     a
es.2   running   retrying (in 4s)  2      1.0 KiB  1h0m0s  0     1       -     b
logs   stopping  sending (1.2s)    0      0 B      -       7     0       1     -
TOTAL                              4      2.0 KiB  1h0m0s  7     2       4

es, es.2: 503 busy
logs: nearly full
`
		if got != want {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestWatchOutlivesAnErrorAndRedraws(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		frame := 0
		got := shown(true, func(o *output) {
			_ = o.watch(ctx, func(o *output) error {
				frame++
				if frame == 2 {
					return errors.New("gone")
				}
				o.line("frame %d", frame)
				return nil
			})
		})
		screens := strings.Split(got, "\x1b[H")[1:]
		for i, want := range []string{"frame 1", "gone", "frame 3"} {
			if len(screens) != 3 || !strings.Contains(screens[i], want) {
				t.Fatalf("screen %d of %q lacks %q", i, screens, want)
			}
		}
	})
}
