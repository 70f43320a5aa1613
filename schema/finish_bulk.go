package schema

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	indexField = regexp.MustCompile(`\{\{[^{}]+\}\}`)
	indexDate  = regexp.MustCompile(`%[YmdH]`)
	// badIndexPattern finds what Elasticsearch refuses in an index's name, other than a *.
	badIndexPattern = regexp.MustCompile(`^[_+-]|^\.\.?$|[\p{Lu}\\/?"<>|,#\s]`)
	percentEscape   = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)
)

const indexNameRule = `an index name is lower case, does not start with _, - or +, and has no space or \ / ? " < > | , #`

// checkBulkKeys applies the rules for the keys that only a _bulk destination has.
func (d *decoder) checkBulkKeys(q *Queue, key string) {
	if q.Format != Elasticsearch {
		d.forbidKeys(key, []string{"format"}, "needs format: elasticsearch",
			setting{"index", q.Index != ""},
			setting{"time_field", q.TimeField != ""},
			setting{"id_field", q.IDField != ""})
	}
	if !q.Bulk() {
		d.forbidKeys(key, []string{"format", "url"}, "needs format: elasticsearch, or a url that ends in /_bulk",
			setting{"action", q.Action != ""},
			setting{"indices", len(q.Indices) > 0})
		return
	}
	d.checkFieldPath(q.TimeField, join(key, "time_field"))
	d.checkFieldPath(q.IDField, join(key, "id_field"))
	d.checkIndex(q, key)
	d.checkIndexInURL(q, key)
	for i, pattern := range q.Indices {
		if badIndexPattern.MatchString(pattern) {
			d.relate(key, []string{item("indices", i)}, "cannot match: %s", indexNameRule)
		}
	}
	if q.Key != "" && q.Concurrency > 1 {
		d.notice(join(key, "key"), "an action or document with an _id goes to the subqueue of that _id, "+
			"whatever its key, so that a delete cannot overtake its document; key orders only those without one")
	}
}

func (d *decoder) checkIndex(q *Queue, key string) {
	keys := []string{"index"}
	fixed := indexField.ReplaceAllString(q.Index, "x")
	switch {
	case strings.HasPrefix(q.Index, "<"): // Date math, which the destination resolves.
	case strings.HasPrefix(q.Index, "{{"):
		d.relate(key, keys, "must start with fixed text, as in logs-{{service}}, or an event could choose any index")
	case strings.Contains(fixed, "{{") || strings.Contains(fixed, "}}"):
		d.relate(key, keys, "has a {{ or }} without its pair; a field is written {{name}} or {{name|default}}")
	case badIndexPattern.MatchString(indexDate.ReplaceAllString(fixed, "0")):
		d.relate(key, keys, "would be refused: %s", indexNameRule)
	case q.TimeField != "" && !indexDate.MatchString(fixed):
		d.notice(join(key, "time_field"), "has no effect, since index holds none of %%Y, %%m, %%d and %%H")
	}
}

// checkIndexInURL judges only a path of one segment. A longer one may belong to a proxy or to another product.
func (d *decoder) checkIndexInURL(q *Queue, key string) {
	before, _ := q.bulkPath()
	name := strings.TrimPrefix(before, "/")
	if q.Index != "" || strings.Contains(name, "/") {
		return
	}
	// An alias may have capitals, and date math has marks. Both can be written with percent-encoding.
	if badIndexPattern.MatchString(percentEscape.ReplaceAllString(name, "x")) {
		d.relate(key, []string{"url", "index"},
			"names an index that would be refused: %s; for an alias, percent-encode its capitals", indexNameRule)
	}
}

// indexInURL returns the last segment before /_bulk.
func (q *Queue) indexInURL() string {
	before, _ := q.bulkPath()
	name, _ := url.PathUnescape(before[strings.LastIndexByte(before, '/')+1:]) // bulkPath's escapes are valid.
	return name
}
