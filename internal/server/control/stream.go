package control

import (
	"encoding/json"
	"iter"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
)

const chunkSize = 64 << 10

// Stream answers with what ctl.Client.Lines reads: a line for each value, up
// to limit unless that is 0, and then a ctl.StreamEnd. It returns an error
// only if it has written nothing. appendJSON must append one object on one line.
func Stream[T any](w http.ResponseWriter, values iter.Seq2[T, error], limit uint64, appendJSON func([]byte, *T) []byte) error {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Cache-Control", "no-store")
	var (
		chunk []byte
		value T // Declared once, since it escapes.
		err   error
		n     uint64
	)
	for value, err = range values {
		if err != nil {
			break
		}
		if chunk = append(appendJSON(chunk, &value), '\n'); len(chunk) >= chunkSize {
			if _, err = w.Write(chunk); err != nil {
				return nil //nolint:nilerr // The caller has gone.
			}
			chunk = chunk[:0]
		}
		if n++; n == limit {
			break
		}
	}
	end := ctl.StreamEnd{End: true}
	if err != nil {
		if n == 0 {
			return err
		}
		end.Error = fault.From(server.Explain(err))
	}
	_, _ = w.Write(chunk)
	_ = json.NewEncoder(w).Encode(end) // The caller has gone.
	return nil
}
