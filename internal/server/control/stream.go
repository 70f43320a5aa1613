package control

import (
	"encoding/json"
	"iter"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/selection"
	"github.com/bulkhub/bulkhub/internal/server"
)

const chunkSize = 64 << 10

// stream writes what ctl.Client.Lines reads: one JSON object a line, and then a ctl.StreamEnd.
type stream struct {
	w     http.ResponseWriter
	chunk []byte
	lines uint64
}

func newStream(w http.ResponseWriter) *stream {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Cache-Control", "no-store")
	return &stream{w: w}
}

// endLine ends the line that was appended to chunk. It reports whether the caller is still there.
func (s *stream) endLine() bool {
	s.chunk = append(s.chunk, '\n')
	s.lines++
	return len(s.chunk) < chunkSize || s.write()
}

func (s *stream) write() bool {
	_, err := s.w.Write(s.chunk)
	s.chunk = s.chunk[:0]
	return err == nil
}

// send writes a line at once. A caller that has gone ends the request's context.
func (s *stream) send(value any) {
	s.lines++
	s.write()
	_ = json.NewEncoder(s.w).Encode(value)
	_ = http.NewResponseController(s.w).Flush()
}

// end writes the last line. If there was none before, it returns the failure instead, for a reply with its status.
func (s *stream) end(next string, failure error) error {
	end := ctl.StreamEnd{End: true, Next: next}
	if failure != nil {
		if s.lines == 0 {
			return failure
		}
		end.Error = fault.From(server.Explain(failure))
	}
	s.send(end)
	return nil
}

// streamPage answers with a line for each value, up to limit unless that is 0. It returns an error
// only if it has written nothing. appendJSON must append one object on one line. next, unless it is
// nil, says where the list continues after the value that was yielded last.
func streamPage[T any](
	w http.ResponseWriter, values iter.Seq2[T, error], limit uint64, appendJSON func([]byte, *T) []byte,
	next func() string,
) error {
	var (
		out   = newStream(w)
		value T // Declared once, since it escapes.
		err   error
		after string // set once the page is full
	)
	for value, err = range values {
		if err != nil {
			break
		}
		if after != "" { // This value shows that there is another page.
			return out.end(after, nil)
		}
		out.chunk = appendJSON(out.chunk, &value)
		if !out.endLine() {
			return nil
		}
		if out.lines == limit {
			if next == nil {
				break
			}
			after = next()
		}
	}
	return out.end("", err)
}

// Follow answers with the result of work that may take long. With
// ?progress=true the answer is a stream: what work reports, and then its result.
// Otherwise work gets a nil Progress. work may report from one goroutine at a time.
func Follow[R any](w http.ResponseWriter, r *http.Request, work func(ctl.Progress) (R, error)) error {
	wanted, err := selection.Flag(r.URL.Query(), "progress")
	if err != nil {
		return err
	}
	if !wanted {
		result, err := work(nil)
		return server.Reply(w, result, err)
	}
	out := newStream(w)
	result, err := work(func(sofar ctl.Result) { out.send(sofar) })
	if err == nil {
		out.send(result)
	}
	return out.end("", err)
}
