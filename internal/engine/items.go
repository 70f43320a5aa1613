package engine

import (
	"context"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/selection"
	"github.com/bulkhub/bulkhub/queue"
)

// checkEvery is how many items a scan examines between looks at its context and its clock.
const checkEvery = 1024

// Selected is the items of a queue that a selection picks, among those that
// existed when it was made. It serves one command, on one goroutine.
type Selected struct {
	// CheckRequeue returns why a queue would refuse items. The dry run of a move or a resend needs it.
	CheckRequeue func(queueID string, items []queue.Item) error

	queue    *Queue
	which    ctl.Selection
	selector *selection.Selector
	bound    bound
	subs     []*Subqueue
	logs     []areaLog
	progress progress
	// after is the position that follows the last item that was yielded.
	after position
}

// areaLog is one log of an area.
type areaLog struct {
	queue.Log
	key logKey
}

// Select picks among the waiting items or, if the selection says so, among the retained ones.
func (q *Queue) Select(which ctl.Selection) (*Selected, error) {
	if which.Cause != "" {
		return nil, fault.New(fault.Invalid, "only dead letters have a cause; see `hubctl dead summary %s`", q.id)
	}
	if which.Delivered {
		return q.selectIn(retainedArea, which, q.Subqueues())
	}
	return q.selectIn(waitingArea, which, q.Subqueues())
}

// SelectDead picks among the dead letters. Each has its Meta.Rejection.
func (q *Queue) SelectDead(which ctl.Selection) (*Selected, error) {
	if which.Delivered {
		return nil, fault.New(fault.Invalid, "dead letters were never delivered, so `delivered` does not apply to them")
	}
	return q.selectIn(deadArea, which, q.Subqueues())
}

// Select picks among the subqueue's waiting items.
func (s *Subqueue) Select(which ctl.Selection) (*Selected, error) {
	if which.Delivered || which.Cause != "" {
		return nil, fault.New(fault.Invalid, "retained items and dead letters belong to the whole queue, %s", s.queue.id)
	}
	return s.queue.selectIn(waitingArea, which, []*Subqueue{s})
}

func (q *Queue) selectIn(a area, which ctl.Selection, subs []*Subqueue) (*Selected, error) {
	s := &Selected{queue: q, which: which, subs: subs}
	var err error
	s.logs, err = q.logsOf(a, subs)
	if err != nil {
		return nil, err
	}
	if err := s.setBound(a); err != nil {
		return nil, err
	}
	s.selector, err = selection.Compile(which, time.Unix(0, s.bound.Time))
	return s, err
}

// logsOf returns an area's logs in the order in which they are read.
func (q *Queue) logsOf(a area, subs []*Subqueue) ([]areaLog, error) {
	switch a {
	case deadArea:
		return []areaLog{{Log: q.deadLog()}}, nil
	case retainedArea:
		log, err := q.retainedLog()
		return []areaLog{{Log: log}}, err
	}
	var logs []areaLog
	for _, sub := range subs {
		logs = append(logs, sub.areaLogs()...)
	}
	return logs, nil
}

// areaLogs returns the logs of the subqueue's waiting items, the deferred ones first.
func (s *Subqueue) areaLogs() []areaLog {
	s.sideMu.Lock()
	defer s.sideMu.Unlock()
	var logs []areaLog
	for _, suffix := range slices.Sorted(maps.Keys(s.side)) {
		if strings.HasPrefix(suffix, deferredPrefix) {
			logs = append(logs, areaLog{s.side[suffix], logKey{s.index, suffix}})
		}
	}
	return append(logs, areaLog{s.log, logKey{subqueue: s.index}})
}

// setBound takes the selection's bound, or else the present, and counts the items that there are to examine.
func (s *Selected) setBound(a area) error {
	s.bound = bound{Area: a, Ends: make([]uint64, s.logs[len(s.logs)-1].key.subqueue+1)}
	for _, log := range s.logs {
		waiting, err := queue.Waiting(log) // In a cluster, this also brings End up to date.
		if err != nil {
			return err
		}
		s.progress.Total += waiting.Items
		if log.key.deferred == "" {
			s.bound.Ends[log.key.subqueue] = log.End().Items
		}
	}
	s.bound.Time = time.Now().UnixNano()
	if s.which.Bound == "" {
		return nil
	}
	var err error
	s.bound, err = parseBound(s.which.Bound, a)
	return err
}

// Items yields the items, subqueue by subqueue. after is empty, or what After
// returned for an earlier list. A list of ids ends with an error if one is missing.
func (s *Selected) Items(ctx context.Context, after string) iter.Seq2[queue.Item, error] {
	return func(yield func(queue.Item, error) bool) {
		from, err := parsePosition(after)
		if err != nil {
			yield(queue.Item{}, err)
			return
		}
		missing := s.selector.IDs()
		wanted := true
		err = s.scan(ctx, from, func(it *queue.Item) bool {
			wanted = yield(*it, nil)
			delete(missing, it.ID)
			return wanted && (missing == nil || len(missing) > 0)
		})
		if err == nil && after == "" && !s.which.Filter.Narrows() && s.which.Cause == "" {
			err = s.errMissing(missing)
		}
		if err != nil && wanted {
			yield(queue.Item{}, err)
		}
	}
}

// IsDryRun reports whether a command on the items changes nothing.
func (s *Selected) IsDryRun() bool { return s.which.DryRun }

// After says where a list continues after the last item that Items yielded.
func (s *Selected) After() string { return s.after.String() }

func (s *Selected) errMissing(missing map[queue.ID]struct{}) error {
	for id := range missing {
		lister := "`hubctl export " + s.queue.id + " --json`"
		if s.bound.Area == deadArea {
			lister = "`hubctl dead list " + s.queue.id + "`"
		}
		return fault.New(fault.NotFound, "%s has no %s %s; %s lists them", s.queue.id, s.bound.Area.noun(), id, lister)
	}
	return nil
}

// checkIDs returns an error if the selection lists an id that the area lacks.
func (s *Selected) checkIDs(ctx context.Context) error {
	if len(s.which.IDs) == 0 {
		return nil
	}
	onlyIDs := ctl.Selection{IDs: s.which.IDs, Bound: s.bound.encode()}
	listed, err := s.queue.selectIn(s.bound.Area, onlyIDs, s.queue.Subqueues())
	if err != nil {
		return err
	}
	for _, err := range listed.Items(ctx, "") {
		if err != nil {
			return err
		}
	}
	return nil
}

// scan calls use for each selected item from a position on, until use returns false. use may not keep the pointer.
func (s *Selected) scan(ctx context.Context, from position, use func(*queue.Item) bool) error {
	if s.bound.Area != waitingArea {
		_, err := s.scanLogs(ctx, s.logs, from, func(_ logKey, it *queue.Item) bool { return use(it) })
		return err
	}
	for _, sub := range s.subs {
		if sub.index < from.log.subqueue {
			continue
		}
		more, err := s.scanSubqueue(ctx, sub, from, use)
		if err != nil || !more {
			return err
		}
	}
	return nil
}

// scanLogs is scan for some logs. It reports whether use wants more.
func (s *Selected) scanLogs(
	ctx context.Context, logs []areaLog, from position, use func(logKey, *queue.Item) bool,
) (bool, error) {
	for _, log := range logs {
		var first uint64
		switch order := log.key.compare(from.log); {
		case order < 0:
			continue
		case order == 0:
			first = from.item
		}
		more, err := s.scanLog(ctx, log, first, func(it *queue.Item) bool {
			s.after = position{log.key, it.At.Items + 1}
			return use(log.key, it)
		})
		if err != nil || !more {
			return false, err
		}
	}
	return true, nil
}

// scanLog is scan for one log. It reports whether use wants more.
func (s *Selected) scanLog(ctx context.Context, log areaLog, from uint64, use func(*queue.Item) bool) (bool, error) {
	deferred := log.key.deferred != ""
	end := uint64(math.MaxUint64)
	if !deferred {
		end = s.bound.end(log.key.subqueue)
	}
	since, until := s.selector.Period()
	var it queue.Item // Declared once, since it escapes.
	var err error
	for it, err = range queue.ItemsIn(log.Log, from, queue.Period{Earliest: since, Latest: until}) {
		if err == nil {
			err = s.progress.examine(ctx)
		}
		if err != nil {
			return false, err
		}
		if it.At.Items >= end {
			break
		}
		if deferred && !s.bound.admitsDeferred(&it) || !s.selector.Matches(&it) {
			continue
		}
		if !use(&it) {
			return false, nil
		}
	}
	return true, nil
}

// Count counts the items. Its Result has the bound for a command that is to take just these.
func (s *Selected) Count(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
	if !s.which.Narrows() && s.which.Bound == "" {
		return ctl.Result{Count: s.progress.Total, Bound: s.bound.encode()}, nil
	}
	return s.count(ctx, report, func(*queue.Item) bool { return true })
}

// count counts the items for which counts returns true.
func (s *Selected) count(ctx context.Context, report ctl.Progress, counts func(*queue.Item) bool) (ctl.Result, error) {
	s.progress.report = report
	err := s.scan(ctx, listStart, func(it *queue.Item) bool {
		if counts(it) {
			s.progress.Count++
		}
		return true
	})
	result := s.result()
	result.Bound = s.bound.encode()
	return result, err
}

func (s *Selected) result() ctl.Result {
	return ctl.Result{Count: s.progress.Count, ConditionErrors: s.selector.ConditionErrors()}
}

// reportEvery is how often a command reports its progress.
const reportEvery = 250 * time.Millisecond

// progress is how far a scan has come.
type progress struct {
	ctl.Result
	report     ctl.Progress // may be nil
	nextReport time.Time
}

// examine counts an item as examined, and returns an error once the command is cancelled.
func (p *progress) examine(ctx context.Context) error {
	p.Examined++
	if p.Examined%checkEvery != 1 {
		return nil
	}
	p.reportIfDue()
	return ctx.Err()
}

// reportIfDue stays silent at first, so that a quick command has nothing to say but its result.
func (p *progress) reportIfDue() {
	now := time.Now()
	if p.report == nil || now.Before(p.nextReport) {
		return
	}
	if !p.nextReport.IsZero() {
		p.report(p.Result)
	}
	p.nextReport = now.Add(reportEvery)
}

// Items yields the waiting items, first to last.
func (s *Subqueue) Items(ctx context.Context) iter.Seq2[queue.Item, error] {
	selected, err := s.Select(ctl.Selection{})
	if err != nil {
		return func(yield func(queue.Item, error) bool) { yield(queue.Item{}, err) }
	}
	return selected.Items(ctx, "")
}
