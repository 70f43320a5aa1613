package testkit

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

// BulkItem is one action of a _bulk request.
type BulkItem struct {
	Verb, Index, ID string
	Action, Source  string // the lines as sent; a delete has no source
}

// BulkItems reads the body as a _bulk request.
func (r Request) BulkItems() []BulkItem {
	var items []BulkItem
	for lines := r.Lines(); len(lines) > 0; lines = lines[1:] {
		item := BulkItem{Action: lines[0]}
		for verb, meta := range gjson.Parse(item.Action).Map() {
			item.Verb, item.Index, item.ID = verb, meta.Get("_index").Str, meta.Get("_id").Str
		}
		if item.Verb != "delete" && len(lines) > 1 {
			lines = lines[1:]
			item.Source = lines[0]
		}
		items = append(items, item)
	}
	return items
}

// Bulk answers as _bulk does, with the status that judge gives each item.
// A nil judge accepts them all.
func Bulk(judge func(BulkItem) int) Responder {
	return func(r Request) Reply {
		var results []string
		failed := false
		for _, item := range r.BulkItems() {
			status, problem := http.StatusCreated, ""
			if judge != nil {
				status = judge(item)
			}
			if status/100 != 2 {
				failed, problem = true, fmt.Sprintf(`,"error":{"type":"scripted_exception","reason":"scripted status %d"}`, status)
			}
			results = append(results, fmt.Sprintf(`{%q:{"status":%d%s}}`, item.Verb, status, problem))
		}
		return Reply{
			Header: http.Header{"Content-Type": {"application/json"}},
			Body:   fmt.Sprintf(`{"errors":%t,"items":[%s]}`, failed, strings.Join(results, ",")),
		}
	}
}
