// Package selection decides which items an operator's selection picks, and
// groups dead letters by cause. Queues and the inbox both use it.
package selection

import (
	"bytes"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/condition"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/queue"
)

// Selector is a compiled selection. It is for one goroutine at a time.
type Selector struct {
	ids          map[queue.ID]struct{} // nil for any
	since, until int64
	match        []byte
	cause        string
	where        *condition.Condition

	classifier      classifier
	conditionErrors uint64
}

// Compile checks a selection's ids and terms, and measures ages back from now.
// Its errors are fault.Invalid. All, Delivered, Bound and DryRun are left to the caller.
func Compile(which ctl.Selection, now time.Time) (*Selector, error) {
	s := &Selector{match: []byte(which.Match), cause: string(which.Cause)}
	if s.cause != "" && !isCauseID(s.cause) {
		return nil, fault.New(fault.Invalid,
			"cause: %.80q is not the id of a cause; `hubctl dead summary` lists them", s.cause)
	}
	if err := s.setIDs(which.IDs); err != nil {
		return nil, err
	}
	if err := s.setPeriod(which.Filter, now); err != nil {
		return nil, err
	}
	if which.Where != "" {
		where, err := condition.Compile(string(which.Where))
		if err != nil {
			return nil, fault.New(fault.Invalid, "where: %v", err)
		}
		s.where = where
	}
	return s, nil
}

func (s *Selector) setIDs(texts []string) error {
	if len(texts) == 0 {
		return nil
	}
	s.ids = make(map[queue.ID]struct{}, len(texts))
	for _, text := range texts {
		id, err := queue.ParseID(text)
		if err != nil {
			return fault.New(fault.Invalid, "%v", err)
		}
		s.ids[id] = struct{}{}
	}
	return nil
}

func (s *Selector) setPeriod(filter ctl.Filter, now time.Time) (err error) {
	s.since, err = parseMoment("since", filter.Since, now, math.MinInt64)
	if err != nil {
		return err
	}
	s.until, err = parseMoment("until", filter.Until, now, math.MaxInt64)
	if err != nil {
		return err
	}
	if filter.Since != "" && filter.Until != "" && s.since >= s.until {
		return fault.New(fault.Invalid,
			"since (%s) is not before until (%s), so nothing could match", filter.Since, filter.Until)
	}
	return nil
}

// IDs returns a copy of the set of ids that the selection lists, or nil if it lists none.
func (s *Selector) IDs() map[queue.ID]struct{} { return maps.Clone(s.ids) }

// Period returns the arrival times that can match, in Unix nanoseconds: from
// since up to, but not including, until. An open end is the least or the greatest int64.
func (s *Selector) Period() (since, until int64) { return s.since, s.until }

// Matches reports whether the item meets every term. The cheap terms go first.
func (s *Selector) Matches(it *queue.Item) bool {
	if it.Time < s.since || it.Time >= s.until {
		return false
	}
	if s.ids != nil {
		if _, listed := s.ids[it.ID]; !listed {
			return false
		}
	}
	if len(s.match) > 0 && !s.hasText(it) {
		return false
	}
	if s.cause != "" && s.classifier.causeOf(rejectionOf(it)).ID != s.cause {
		return false
	}
	return s.where == nil || s.meetsCondition(it)
}

func (s *Selector) hasText(it *queue.Item) bool {
	if bytes.Contains(it.Data, s.match) {
		return true
	}
	reason := rejectionOf(it).Reason
	return reason != "" && strings.Contains(reason, string(s.match))
}

func (s *Selector) meetsCondition(it *queue.Item) bool {
	holds, err := s.where.Match(field.Document(it))
	if err != nil {
		s.conditionErrors++
		return false
	}
	return holds
}

// ConditionErrors counts the items that Matches left out because the condition failed on them.
func (s *Selector) ConditionErrors() uint64 { return s.conditionErrors }
