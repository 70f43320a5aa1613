package engine

import (
	"strconv"
	"strings"
)

// What follows the slash in the names of the logs that belong to a subqueue.
const (
	// deadSuffix names a queue's dead letters, which belong to its first subqueue.
	deadSuffix = "dead"
	// deferredPrefix starts the suffixes of the logs that hold deferred items.
	deferredPrefix = "deferred"
)

// logName is the name of a queue's log, such as "id", "id.2" or "id/dead", in its parts.
type logName struct {
	queue    string // empty for a log that belongs to no queue
	subqueue int    // counts from 1
	suffix   string
}

func parseLogName(name string) logName {
	if strings.HasPrefix(name, ".") {
		return logName{}
	}
	subqueue, suffix, _ := strings.Cut(name, "/")
	id, number := splitSubqueueName(subqueue)
	return logName{id, number, suffix}
}

// QueueOf returns the id of the queue that a log belongs to, or "" if it belongs to none.
func QueueOf(log string) string { return parseLogName(log).queue }

// subqueueName is the queue's id for the subqueue at index 0, and "id.2" for the next.
func subqueueName(id string, index int) string {
	if index == 0 {
		return id
	}
	return id + "." + strconv.Itoa(index+1)
}

// splitSubqueueName turns "id" into id and 1, and "id.2" into id and 2.
func splitSubqueueName(name string) (id string, number int) {
	dot := strings.LastIndexByte(name, '.')
	if dot <= 0 {
		return name, 1
	}
	n, err := strconv.ParseUint(name[dot+1:], 10, 16)
	if err != nil || n == 0 {
		return name, 1
	}
	return name[:dot], int(n)
}
