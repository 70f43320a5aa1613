package ctl

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"
)

const streamBuffer = 64 << 10

// StreamEnd is the last line of every stream, which is otherwise one JSON
// object a line. It is in the body because a proxy can make a broken
// connection look like a finished reply.
type StreamEnd struct {
	End bool `json:"end"`
	// Next is set if the request had the parameter `after`, and its limit cut
	// the list short. As a Page's After, it continues the list.
	Next string `json:"next,omitempty"`
	// Error is set if the lines before this one are not all.
	Error *Error `json:"error,omitempty"`
}

// Lines yields the lines of the stream at path, with their line ends. A line
// is valid until the next. A stream that stops early ends with an error.
func (c *Client) Lines(ctx context.Context, path string) iter.Seq2[[]byte, error] {
	return c.stream(ctx, http.MethodGet, path, nil, new(StreamEnd))
}

// stream is Lines for any request. It stores the stream's last line in end.
func (c *Client) stream(ctx context.Context, method, path string, in any, end *StreamEnd) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		body, err := c.open(ctx, method, path, in)
		if err != nil {
			yield(nil, err)
			return
		}
		defer func() { _ = body.Close() }()
		if err := c.readLines(ctx, bufio.NewReaderSize(body, streamBuffer), end, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (c *Client) readLines(
	ctx context.Context, in *bufio.Reader, end *StreamEnd, yield func([]byte, error) bool,
) error {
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
			return c.readEnd(line, end)
		}
		if !yield(line, nil) {
			return nil
		}
	}
}

func (c *Client) readEnd(line []byte, end *StreamEnd) error {
	if json.Unmarshal(line, end) != nil {
		return c.foreign("its reply cannot be read")
	}
	if end.Error != nil {
		return end.Error
	}
	return nil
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

// page returns the items of a stream, and where the list continues.
func (c *Client) page(ctx context.Context, path string, which Selection, page Page) ([]Item, string, error) {
	query := page.addTo(which.Query())
	query.Set("after", page.After) // Even an empty one asks for Next.
	var items []Item
	var end StreamEnd
	for item, err := range Decode[Item](c.stream(ctx, http.MethodGet, path+"?"+query.Encode(), nil, &end)) {
		if err != nil {
			return nil, "", err
		}
		items = append(items, item)
	}
	return items, end.Next, nil
}

// follow calls a route that may take long, and asks it for a stream: reports of
// progress, of which the last is the result. After an error it returns the last
// report that it got. progress may be nil.
func follow[T any](
	ctx context.Context, c *Client, method, path string, query url.Values, in any, progress func(T),
) (last T, _ error) {
	query.Set("progress", "true")
	for report, err := range Decode[T](c.stream(ctx, method, path+"?"+query.Encode(), in, new(StreamEnd))) {
		if err != nil {
			return last, err
		}
		last = report
		if progress != nil {
			progress(report)
		}
	}
	return last, nil
}
