package gather

import (
	"bytes"
	"strconv"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// A batch is a run of parts, each a length in decimal, "\n", and that many
// bytes. Framing keeps one caller's bytes from ever joining another's.

// maxDigits is the longest length.
const maxDigits = 12

// Append adds a part to a batch.
func Append(batch, part []byte) []byte {
	return append(append(strconv.AppendInt(batch, int64(len(part)), 10), '\n'), part...)
}

// Cut returns the first part of a batch that is not empty, and the rest of the batch.
func Cut(batch []byte) (part, rest []byte, err error) {
	digits := bytes.IndexByte(batch[:min(len(batch), maxDigits+1)], '\n')
	size := 0
	for _, c := range batch[:max(digits, 0)] {
		if c < '0' || c > '9' || size > len(batch) {
			digits = 0
			break
		}
		size = size*10 + int(c-'0')
	}
	if digits <= 0 || size > len(batch)-digits-1 {
		return nil, nil, fault.New(fault.Invalid,
			"each part of a batch must be its length in decimal, a line feed, and that many bytes")
	}
	rest = batch[digits+1:]
	return rest[:size:size], rest[size:], nil
}

// Receipt is what became of a batch whose other parts are stored.
type Receipt struct {
	// Accepted counts events, of which a part may hold any number.
	Accepted int       `json:"accepted"`
	Refused  []Refusal `json:"refused,omitempty"`
}

// Refusal says why nothing of one part was stored.
type Refusal struct {
	// Part counts from 0.
	Part    int        `json:"part"`
	Code    fault.Code `json:"code"`
	Message string     `json:"message"`
}
