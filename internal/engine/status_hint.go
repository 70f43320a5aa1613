package engine

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/batcher"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// failuresBeforeSkip is how often the first item must fail before status suggests skipping it.
const failuresBeforeSkip = 5

// addHints names the way out for each subqueue that is stuck. A hint that suits
// the whole queue is worded for the whole queue, so that hubctl can print it once.
func addHints(q *ctl.Queue) {
	for i := range q.Subqueues {
		q.Subqueues[i].Hint = hintFor(q, &q.Subqueues[i])
	}
}

func hintFor(q *ctl.Queue, s *ctl.Subqueue) string {
	switch {
	case s.State == ctl.Unknown:
		return "no node answers for it; another takes over within seconds, and if none does, check NATS and the nodes' logs"
	case s.State == ctl.Orphaned:
		return orphanHint(q)
	case s.State != ctl.Running && s.StopReason != "":
		return fmt.Sprintf("once the receiver is back, `hubctl start %s --all`; or change or delete the subscription", q.ID)
	case s.State != ctl.Running && s.Items > 0:
		return fmt.Sprintf("an operator stopped it; `hubctl start %s --all` resumes", q.ID)
	case s.HeadFailures >= failuresBeforeSkip:
		return fmt.Sprintf("the item %s keeps failing; `hubctl skip %s` makes it a dead letter, "+
			"which can be read and replayed later", s.FailedHead, s.Name)
	case s.Error != "" && s.LastError != nil && s.Items > s.Deferred:
		return failureHint(q.ID, s)
	case s.Deferred > 0:
		return fmt.Sprintf("deferred items are retried apart from the rest; mend the cause, "+
			"or take them out with `hubctl remove %s` or `hubctl move %[1]s OTHER` and a selection", q.ID)
	case s.WaitsFor > 0:
		return fmt.Sprintf("fewer than min_items (%d) wait; `hubctl drain %s` sends them now", s.WaitsFor, q.ID)
	default:
		return ""
	}
}

func orphanHint(q *ctl.Queue) string {
	var waiting uint64
	for _, s := range q.Subqueues {
		waiting += s.Items
	}
	const gone = "it is no longer configured"
	switch {
	case waiting > 0:
		return fmt.Sprintf(gone+"; put it back and `hubctl reload`, or `hubctl move %s OTHER`, "+
			"or `hubctl clear %[1]s --all`", q.ID)
	case q.Dead > 0:
		return fmt.Sprintf(gone+", and stays for its dead letters; `hubctl dead list %s --json` saves them, "+
			"and `hubctl dead purge %[1]s --all` deletes them", q.ID)
	case q.Retained > 0:
		return fmt.Sprintf(gone+", and stays until its retained items expire; "+
			"`hubctl remove %s --delivered --all` deletes them now", q.ID)
	default:
		return ""
	}
}

// failureHint goes by the status of the last reply.
func failureHint(id string, s *ctl.Subqueue) string {
	switch status := s.LastError.Status; {
	case status == 0 && strings.HasPrefix(s.LastError.Reason, batcher.UnreadablePrefix):
		return "mount or mend the queue's storage, and delivery resumes by itself; " +
			"if its path is lost for good, the runbook says how to give the items up"
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return "the destination denies access; correct the credentials and `hubctl reload`, or grant the right there"
	case status == http.StatusNotFound, status == http.StatusGone, status/100 == 3:
		return "check the queue's url; after `hubctl reload` the backlog goes to the new one"
	case status/100 == 4 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout:
		return fmt.Sprintf("the destination refuses the items; mend it, or `hubctl skip %s` "+
			"makes a dead letter of the first; `hubctl dead summary %s` shows what it has refused", s.Name, id)
	default:
		return fmt.Sprintf("delivery resumes by itself once that is mended; `hubctl start %s --all` tries at once, "+
			"and `hubctl move %[1]s OTHER` sends the items elsewhere", id)
	}
}

// capacityWarning says what to do about a queue that is nearly at its max_size. Retained items give way by themselves.
func (q *Queue) capacityWarning(status *ctl.Queue) string {
	if status.MaxSize == 0 || status.DiskBytes-status.RetainedBytes < status.MaxSize/10*9 {
		return ""
	}
	outcome := "publishers are refused"
	if storage, _ := q.settings(); storage.DropOldest {
		outcome = "the oldest items are dropped"
	}
	remedy := "get it delivering, or raise max_size and reload"
	if status.Dead > 0 {
		remedy = fmt.Sprintf("replay or purge its dead letters (`hubctl dead summary %s`), %s", q.id, remedy)
	}
	return fmt.Sprintf("it holds %s of its max_size of %s, at which %s; %s",
		humanize.IBytes(uint64(status.DiskBytes)), humanize.IBytes(uint64(status.MaxSize)), outcome, remedy)
}

// oversizedCaps warns of each disk that would be full before its queues reach their max_size.
func (e *Engine) oversizedCaps(spaces []queue.Space) (warnings []string) {
	caps := map[string]int64{}
	for _, q := range e.Queues() {
		storage, d := q.settings()
		if space := q.spaceAmong(spaces); space != nil && d != nil {
			caps[space.Name] += storage.MaxSize
		}
	}
	for _, space := range spaces {
		if space.Total > 0 && caps[space.Name] > space.Total {
			warnings = append(warnings, fmt.Sprintf(
				"the queues' max_size adds up to %s, but %s holds only %s, so it would fill first; lower the caps",
				humanize.IBytes(uint64(caps[space.Name])), space.Name, humanize.IBytes(uint64(space.Total))))
		}
	}
	return warnings
}
