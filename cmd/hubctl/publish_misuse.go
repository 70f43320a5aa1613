package main

import (
	"bytes"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/queue"
)

// checkStart refuses an input whose first item shows that it does not hold events. The daemon asks for more
// proof than one item, since one odd event would otherwise fail a publisher's whole request.
func (u *upload) checkStart(chunk split.Chunk) error {
	scanner := split.NewScanner(u.mode, bytes.Clone(chunk.Body)) // A Scanner may rewrite its body.
	items, _ := scanner.Next(nil, 1)                             // The daemon reports a mistake.
	if len(items) == 0 {
		return nil
	}
	first := items[0].Data
	switch {
	case isExportedItem(first):
		return fault.New(fault.Invalid, "this is what `export --json` or `dead list --json` printed, and `publish` "+
			"would store the records in place of their events; use `hubctl import %s`", u.queue)
	case u.options.ObjectsOnly && split.IsActionLine(first):
		return fault.New(fault.Invalid, "this starts with a _bulk action line, which `publish` would store as a "+
			"document; post it to /queues/%s/_bulk, or carry a backlog over with `hubctl move`", u.queue)
	}
	return nil
}

// isExportedItem reports whether text is the JSON of a ctl.Item.
func isExportedItem(text []byte) bool {
	record := gjson.ParseBytes(text)
	_, err := queue.ParseID(record.Get("id").Str)
	hasBody := record.Get("body").Exists() || record.Get("body_base64").Exists()
	return err == nil && record.Get("kind").Exists() && hasBody
}
