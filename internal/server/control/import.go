package control

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/selection"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
)

// importItems checks every record of the request before it stores any.
func (d Daemon) importItems(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	query, err := server.Query(r, "dry_run", "file", "line")
	if err != nil {
		return err
	}
	dryRun, err := selection.Flag(query, "dry_run")
	if err != nil {
		return err
	}
	line, err := positive(query, "line")
	if err != nil {
		return err
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, ctl.MaxImportRequest))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fault.New(fault.TooLarge, "one request imports at most %s; `hubctl import` sends a file in parts",
			humanize.IBytes(ctl.MaxImportRequest))
	}
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the body: %v", err)
	}
	file := importFile{name: cmp.Or(query.Get("file"), "the body"), firstLine: max(1, line), text: body}
	items, err := d.checkedItems(w, q, file)
	if err != nil {
		return err
	}
	if dryRun {
		return server.Reply(w, ctl.Result{Count: uint64(len(items))}, nil)
	}
	stored, err := q.Import(r.Context(), items)
	return server.Reply(w, ctl.Result{Count: stored}, withCount(err, stored, false))
}

func (d Daemon) checkedItems(w http.ResponseWriter, q *engine.Queue, file importFile) ([]queue.Item, error) {
	write := d.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	route, err := write.Queue(q.ID())
	if err != nil {
		return nil, err
	}
	return file.items(func(it queue.Item) error {
		if err := route.Check([]queue.Item{it}); err != nil || !route.Input().Indexing.Restricts() {
			return err
		}
		return d.Writer.CheckRequeue(q.ID(), []queue.Item{it})
	})
}

// importFile is a part of a file of records.
type importFile struct {
	name      string
	firstLine uint64
	text      []byte
}

// items returns the records as items. accepts returns why the queue cannot take one.
func (f importFile) items(accepts func(queue.Item) error) ([]queue.Item, error) {
	f.text = bytes.TrimPrefix(f.text, []byte("\uFEFF"))
	in := jsontext.NewDecoder(bytes.NewBuffer(f.text))
	var items []queue.Item
	for {
		rest := bytes.TrimLeft(f.text[in.InputOffset():], " \t\r\n")
		if len(rest) == 0 {
			return items, nil
		}
		it, err := readRecord(in, accepts)
		if err != nil {
			before := f.text[:len(f.text)-len(rest)]
			line := f.firstLine + uint64(bytes.Count(before, []byte("\n")))
			return nil, fault.New(fault.Invalid, "%s:%d: %v", f.name, line, err)
		}
		items = append(items, it)
	}
}
