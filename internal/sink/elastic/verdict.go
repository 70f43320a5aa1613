package elasticsink

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/bulkhub/bulkhub/batcher"
)

// bulkItem is what a _bulk reply says of one action.
type bulkItem struct {
	verb              string
	status            int
	failed            bool // it has an error
	errorType, reason string
}

var shardLimit = regexp.MustCompile(`maximum .*shards open`)

// verdict judges one item. Only a fault of the item itself rejects it; what an
// operator can mend at the destination is waited out.
func (it *bulkItem) verdict() batcher.Verdict {
	switch it.status {
	case http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent:
		if !it.failed {
			return batcher.Delivered
		}
	case http.StatusConflict:
		if it.verb == "create" { // An earlier attempt stored it.
			return batcher.Delivered
		}
		return batcher.Rejected
	case http.StatusNotFound:
		if it.verb == "delete" && !it.failed {
			return batcher.Delivered
		}
		// A delete does not create its index, and would hold up the writes that do.
		if it.verb == "delete" || strings.HasPrefix(it.errorType, "document_") { // …missing_exception, …source_missing_exception
			return batcher.Rejected
		}
	case http.StatusBadRequest:
		// A parsing error quotes the document, which may say anything.
		atShardLimit := !strings.HasSuffix(it.errorType, "parsing_exception") && shardLimit.MatchString(it.reason)
		if !atShardLimit && it.errorType != "index_closed_exception" && it.errorType != "cluster_block_exception" {
			return batcher.Rejected
		}
	case http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return batcher.Rejected
	}
	return batcher.Retry
}
