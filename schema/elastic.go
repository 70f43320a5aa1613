package schema

import (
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
	template, err := indexname.Parse(q.Index)
	if err != nil {
		d.relate(key, []string{"index"}, "%v", err)
	} else if q.TimeField != "" && !template.HasDate() {
		d.relate(key, []string{"time_field", "index"}, "needs a date in index, such as logs-%%Y.%%m.%%d")
	}
}

func (d *decoder) checkFieldPath(key, name, path string) {
	if _, err := field.Parse(path); err != nil && path != "" {
		d.relate(key, []string{name}, "%v", err)
	}
}
