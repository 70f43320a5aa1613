package ctl

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"iter"
	"net/http"

	"github.com/go-json-experiment/json"
)

const streamBuffer = 64 << 10

// StreamEnd is the last line of every stream, which is otherwise one JSON
// object a line. It is in the body because a proxy can make a broken
// connection look like a finished reply.
type StreamEnd struct {
	End bool `json:"end"`
	// Error is set if the lines before this one are not all.
	Error *Error `json:"error,omitempty"`
}

// Lines yields the lines of the stream at path, with their line ends. A line
// is valid until the next. A stream that stops early ends with an error.
func (c *Client) Lines(ctx context.Context, path string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if err := c.readLines(ctx, path, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (c *Client) readLines(ctx context.Context, path string, yield func([]byte, error) bool) error {
	body, err := c.open(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	in := bufio.NewReaderSize(body, streamBuffer)
	var long []byte
	for {
		line, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			long = append(long, line...)
			continue
		}
		if err != nil {
			return c.explain(ctx, err)
		}
		if len(long) > 0 {
			line = append(long, line...)
			long = line[:0]
		}
		if line[0] != '{' {
			return c.foreign("its reply cannot be read")
		}
		if bytes.HasPrefix(line, []byte(`{"end":true`)) {
			var end StreamEnd
			if json.Unmarshal(line, &end) != nil {
				return c.foreign("its reply cannot be read")
			}
			if end.Error != nil {
				return end.Error
			}
			return nil
		}
		if !yield(line, nil) {
			return nil
		}
	}
}

// Decode yields each of Lines' lines as a T.
func Decode[T any](lines iter.Seq2[[]byte, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var value, zero T
		for line, err := range lines {
			value = zero
			if err == nil {
				err = json.Unmarshal(line, &value)
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}
