package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
)

// Every event carries marker and then its number, which survives any re-encoding by a peer.
const (
	marker   = "~evt"
	idDigits = 9
)

// generator appends one event of about size bytes, numbered zero, and a line end.
type generator func(b []byte, rnd *rand.Rand, size int) []byte

var words = []string{
	"delivered", "deferred", "mailbox", "queue", "connection", "timeout", "relay", "accepted", "café",
	`\"quoted\"`, "recipient", "upstream", "handshake", "retry", "policy", "東京", `line\nbreak`, "refused",
}

// appendEvent generates a line of a mail server's log.
func appendEvent(b []byte, rnd *rand.Rand, size int) []byte {
	start := len(b)
	b = fmt.Appendf(b, `{"id":"%s%0*d","at":"2027-01-02T07:%02d:%02d.%03dZ","host":"mx%d.example.org",`+
		`"status":%d,"ok":%t,"peer":{"port":%d,"rtt":%.3f}`,
		marker, idDigits, 0, rnd.IntN(60), rnd.IntN(60), rnd.IntN(1000), rnd.IntN(40), 200+rnd.IntN(350),
		rnd.IntN(2) == 0, rnd.IntN(65536), rnd.Float64())
	for field := 0; len(b)-start < size; field++ {
		b = fmt.Appendf(b, `,"f%d":"%x`, field, rnd.Uint32())
		for range 1 + rnd.IntN(6) {
			b = append(append(b, ' '), words[rnd.IntN(len(words))]...)
		}
		b = append(b, '"')
	}
	return append(b, "}\n"...)
}

// appendTinyEvent generates 50 bytes, whatever size is asked for.
func appendTinyEvent(b []byte, rnd *rand.Rand, _ int) []byte {
	return fmt.Appendf(b, `{"id":"%s%0*d","host":"mx%02d","status":%d}`+"\n",
		marker, idDigits, 0, rnd.IntN(40), 200+rnd.IntN(350))
}

// appendPrettyEvent is appendEvent, indented over many lines.
func appendPrettyEvent(b []byte, rnd *rand.Rand, size int) []byte {
	out := bytes.NewBuffer(b)
	_ = json.Indent(out, appendEvent(nil, rnd, size), "", "  ") // it is valid JSON
	return out.Bytes()
}

// template is text with events in it. Renumbering it costs far less than generating more,
// which leaves the cores to the program under test.
type template struct {
	text []byte
	ids  []int // where each event's number starts
}

func newTemplate(text []byte) template {
	t := template{text: text}
	for at := 0; ; {
		i := bytes.Index(text[at:], []byte(marker))
		if i < 0 {
			return t
		}
		at += i + len(marker)
		t.ids = append(t.ids, at)
	}
}

// number numbers the events from first, in place, and returns the text.
func (t template) number(first int) []byte {
	for i, at := range t.ids {
		for d, v := idDigits-1, first+i; d >= 0; d, v = d-1, v/10 {
			t.text[at+d] = byte('0' + v%10)
		}
	}
	return t.text
}
