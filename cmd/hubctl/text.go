package main

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// printable escapes whatever a terminal would act on, except line ends and
// tabs. It spells as JSON does, so JSON text keeps its meaning.
func printable(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), true) }

// oneLine is printable for text that must stay in its line and column.
func oneLine(s string) string { return escape(s, false) }

func escape(s string, layout bool) string {
	var out strings.Builder
	done := 0
	for i, r := range s {
		if r >= ' ' && r <= '~' || layout && (r == '\n' || r == '\t') {
			continue
		}
		_, size := utf8.DecodeRuneInString(s[i:])
		var spelt string
		switch {
		case r == utf8.RuneError && size == 1:
			spelt = fmt.Sprintf(`\x%02x`, s[i])
		case r == '\n':
			spelt = `\n`
		case r == '\r':
			spelt = `\r`
		case r == '\t':
			spelt = `\t`
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			spelt = fmt.Sprintf(`\u%04x`, r)
		default:
			continue
		}
		out.WriteString(s[done:i])
		out.WriteString(spelt)
		done = i + size
	}
	if done == 0 {
		return s
	}
	return out.String() + s[done:]
}

// shorten keeps the first n characters, and marks a cut.
func shorten(s string, n int) string {
	for i := range s {
		if n <= 0 {
			return s[:i] + "…"
		}
		n--
	}
	return s
}

// plural returns "1 item" or "2 items".
func plural(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func byteSize(n uint64) string { return humanize.IBytes(n) }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// age says how long ago t was, or "-" for the zero time.
func age(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return max(time.Since(t), 0).Round(time.Second).String()
}
