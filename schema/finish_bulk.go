package schema

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexname"
)

// checkBulkDestination applies the rules for a queue whose destination is a _bulk API.
func (d *decoder) checkBulkDestination(q *Queue, key string) {
	if !q.Bulk() {
		return
	}
	d.checkIndexInURL(q, key)
	if q.Key != "" && q.Concurrency > 1 {
		d.notice(join(key, "key"), "an _id wins over it, so that a delete never overtakes its document; "+
			"actions with the same key and different ids may be delivered in any order")
	}
}

var percentEscape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

// checkIndexInURL judges only a path of one segment. A longer one may belong to a proxy or to another product.
func (d *decoder) checkIndexInURL(q *Queue, key string) {
	before, _ := q.bulkPath()
	name := strings.TrimPrefix(before, "/")
	if q.Index != "" || strings.Contains(name, "/") {
		return
	}
	// An alias may have capitals, and date math has marks. Both can be written with percent-encoding.
	if _, err := indexname.Parse(percentEscape.ReplaceAllString(name, "x")); err != nil {
		d.relate(key, []string{"url", "index"}, "names an index that would be refused: a name is lower case, "+
			"does not start with _, - or +, and has no * , or :; for an alias, percent-encode its capitals")
	}
}

// indexInURL returns the last segment before /_bulk.
func (q *Queue) indexInURL() string {
	before, _ := q.bulkPath()
	name, _ := url.PathUnescape(before[strings.LastIndexByte(before, '/')+1:]) // bulkPath's escapes are valid.
	return name
}
