package elasticsink

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/bulkhub/bulkhub/internal/event/split"
)

// class is what an item of a reply means, as far as the reply alone can tell.
type class uint8

const (
	written    class = iota // The destination has it, or had it already.
	diverted                // It went to the data stream's failure store.
	conflict                // The destination has another version.
	refusedID               // The index takes no _id.
	overloaded              // The whole destination can take nothing now.
	blocked                 // The index or the pipeline can take nothing until it is mended.
	failed                  // It may be the item's fault, and it may pass.
	refused                 // It is the item's fault.
)

// The patterns are anchored where they can be, since a reason may quote the document, which may say anything.
var (
	mendableReason = regexp.MustCompile(`^(pipeline with id \[.*\] does not exist|` +
		`Pipeline processor configured for non-existent pipeline|no write index is defined for alias)`)
	shardLimitReason = regexp.MustCompile(`maximum .*shards open`)
	refusedIDReason  = regexp.MustCompile(`^(Document ID is not supported|_id must be unset or set to|` +
		`Validation Failed: 1: Operation \[\w+\] is not allowed with a custom document id)`)
)

// mendableTypes are the errors of an index or its shards, whatever their status.
var mendableTypes = map[string]bool{
	"index_closed_exception": true, "unavailable_shards_exception": true, "no_shard_available_action_exception": true,
	"shard_not_found_exception": true, "illegal_index_shard_state_exception": true, "node_closed_exception": true,
	"node_not_connected_exception": true, "node_disconnected_exception": true, "connect_transport_exception": true,
}

// classify judges one item. Only a fault of the item itself refuses it; what an operator can mend is waited out.
func (it *replyItem) classify() class {
	if it.Error == nil {
		switch {
		case it.Status/100 == 2 && it.Diverted:
			return diverted
		case it.Status/100 == 2, it.Status == http.StatusNotFound && it.Verb == split.Delete:
			return written
		}
	} else if found, ok := it.Error.classify(); ok {
		return found
	}
	return it.classifyStatus()
}

// classify knows the errors that mean more than their status says.
func (c *cause) classify() (found class, ok bool) {
	switch {
	case c.Type == "cluster_block_exception" && strings.HasPrefix(c.Reason, "blocked by"):
		return overloaded, true // The block of one index starts with its name.
	case c.Type == "cluster_block_exception", mendableTypes[c.Type], mendableReason.MatchString(c.Reason):
		return blocked, true
	case !strings.HasSuffix(c.Type, "parsing_exception") && shardLimitReason.MatchString(c.Reason):
		return blocked, true
	}
	for ; c != nil; c = c.CausedBy {
		if refusedIDReason.MatchString(c.Reason) {
			return refusedID, true
		}
	}
	return 0, false
}

func (it *replyItem) classifyStatus() class {
	switch it.Status {
	case http.StatusConflict:
		if it.Verb == split.Create { // An earlier attempt stored it.
			return written
		}
		return conflict
	case http.StatusNotFound:
		// A delete does not create its index, so it would wait for ever.
		if it.Verb == split.Delete || it.Error != nil && strings.HasPrefix(it.Error.Type, "document_") {
			return refused // Those are document_missing_exception and document_source_missing_exception.
		}
		return blocked
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return refused
	case http.StatusTooManyRequests:
		return overloaded
	case http.StatusUnauthorized, http.StatusForbidden,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return blocked
	}
	return failed
}
