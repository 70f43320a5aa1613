package schema

import (
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexname"
)

// finishElastic applies the rules of a queue's Elasticsearch keys.
func (d *decoder) finishElastic(q *Queue, key string) {
	for _, setting := range []struct{ name, value string }{
		{"index", q.Index}, {"time_field", q.TimeField}, {"id_field", q.IDField}, {"action", q.Action},
	} {
		if setting.value != "" && q.Format != Elasticsearch {
			d.relate(key, []string{setting.name, "format"}, "needs format: elasticsearch")
		}
	}
	if q.Indices != nil && !q.Bulk() {
		d.relate(key, []string{"indices", "format", "url"}, "needs format: elasticsearch, or a url that ends in /_bulk")
	}
	if d.lines[key+".indices"] > 0 && len(q.Indices) == 0 {
		d.relate(key, []string{"indices"}, "is empty, which would allow every index; list patterns, or remove the key")
	}
	for _, pattern := range q.Indices {
		if !indexname.CanMatch(pattern) {
			d.relate(key, []string{"indices"}, "has a pattern that no index can match; "+
				`write each as an entry of its own, in lower case and without spaces or \ / ? " < > | , # :`)
		}
	}
	if q.Format != Elasticsearch {
		return
	}
	d.checkFieldPath(key, "time_field", q.TimeField)
	d.checkFieldPath(key, "id_field", q.IDField)
	d.checkFieldIsKept(join(key, "time_field"), q.TimeField, q.Remove)
	d.checkFieldIsKept(join(key, "id_field"), q.IDField, q.Remove)
	template, err := indexname.Parse(q.Index)
	if err != nil {
		d.relate(key, []string{"index"}, "%v", err)
	} else if q.TimeField != "" && !template.HasDate() {
		d.relate(key, []string{"time_field", "index"}, "needs a date in index, such as logs-%%Y.%%m.%%d")
	}
	d.checkOwnIndexIsAllowed(q, key)
}

// checkOwnIndexIsAllowed reports a queue whose `indices` would refuse every document that names no index itself.
func (d *decoder) checkOwnIndexIsAllowed(q *Queue, key string) {
	const remedy = "so every document for it would be refused; add a pattern for it to `indices`, or set another `index`"
	if q.Index != "" {
		if !mayAllow(q.Indices, q.Index) {
			d.relate(key, []string{"index", "indices"}, "can never match `indices`, %s", remedy)
		}
		return
	}
	// A path of several segments may belong to a proxy.
	path, _ := q.bulkPath()
	if strings.Count(path, "/") == 1 && !mayAllow(q.Indices, q.indexInURL()) {
		d.relate(key, []string{"url", "index", "indices"}, "names an index that `indices` does not allow, %s", remedy)
	}
}

// mayAllow reports whether a queue's `indices` may allow an index. One that cannot be parsed is another rule's matter.
func mayAllow(patterns []string, index string) bool {
	template, err := indexname.Parse(index)
	return err != nil || len(patterns) == 0 || slices.ContainsFunc(patterns, template.MayMatch)
}

func (d *decoder) checkFieldPath(key, name, path string) {
	if _, err := field.Parse(path); err != nil && path != "" {
		d.relate(key, []string{name}, "%v", err)
	}
}

// checkFieldIsKept looks for a field that is read when sending, but removed before the event is stored.
func (d *decoder) checkFieldIsKept(key, text string, remove []string) {
	path, _ := field.Parse(text) // What is no path has been reported, and covers nothing.
	takesOut := func(entry string) bool {
		removed, _ := field.Parse(entry)
		return removed.Covers(path)
	}
	if slices.ContainsFunc(remove, takesOut) {
		d.notice(key, "names a field that `remove` takes out first, so it is never found")
	}
}
