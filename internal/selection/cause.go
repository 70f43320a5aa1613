package selection

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// causeIDBytes is short enough to type, and long enough that maxCauses groups do not collide.
	causeIDBytes = 5
	// maxCauses bounds a summary's memory when a destination words every refusal differently.
	maxCauses = 10_000
)

// classifier finds the cause of dead letters. Neighbours often share their reason, so it remembers the last.
type classifier struct {
	status int
	reason string
	cause  ctl.Cause
}

// causeOf returns a Cause with its ID, Status and Reason.
func (c *classifier) causeOf(r *queue.Rejection) ctl.Cause {
	if c.cause.ID != "" && r.Status == c.status && r.Reason == c.reason {
		return c.cause
	}
	general := generalize(r.Reason)
	sum := sha256.Sum256([]byte(strconv.Itoa(r.Status) + " " + general))
	c.status, c.reason = r.Status, r.Reason
	c.cause = ctl.Cause{ID: hex.EncodeToString(sum[:causeIDBytes]), Status: r.Status, Reason: general}
	return c.cause
}

func isCauseID(text string) bool {
	raw, err := hex.DecodeString(text)
	return err == nil && len(raw) == causeIDBytes
}

// Causes groups dead letters by cause. The zero value is ready for use.
type Causes struct {
	// Ungrouped counts the dead letters whose cause came after too many others.
	Ungrouped uint64

	classifier classifier
	groups     map[string]*ctl.Cause
}

// Add counts a dead letter.
func (c *Causes) Add(letter *queue.Item) {
	rejection := rejectionOf(letter)
	cause := c.classifier.causeOf(rejection)
	group := c.groups[cause.ID]
	if group == nil {
		if len(c.groups) == maxCauses {
			c.Ungrouped++
			return
		}
		if c.groups == nil {
			c.groups = map[string]*ctl.Cause{}
		}
		group = new(cause)
		group.First = rejection.Time
		c.groups[cause.ID] = group
	}
	group.Count++
	if rejection.Time.Before(group.First) {
		group.First = rejection.Time
	}
	if rejection.Time.After(group.Last) {
		group.Last = rejection.Time
	}
}

// List returns the groups, the largest first.
func (c *Causes) List() []ctl.Cause {
	list := make([]ctl.Cause, 0, len(c.groups))
	for _, group := range c.groups {
		list = append(list, *group)
	}
	slices.SortFunc(list, func(a, b ctl.Cause) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID, b.ID))
	})
	return list
}

var notRejected queue.Rejection

// rejectionOf returns an empty Rejection for an item that is no dead letter.
func rejectionOf(it *queue.Item) *queue.Rejection {
	if it.Meta == nil || it.Meta.Rejection == nil {
		return &notRejected
	}
	return it.Meta.Rejection
}
