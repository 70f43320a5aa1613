package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// counters count a queue's items on this node. ctl.Counters says what each means.
type counters struct {
	published, replayed, delivered, rejected, removed, dropped, damaged atomic.Uint64
	filtered, conditionErrors                                           atomic.Uint64
}

// CountShaped counts the events that `where` left out, and those on which it failed.
func (q *Queue) CountShaped(filtered, conditionErrors uint64) {
	q.count.filtered.Add(filtered)
	q.count.conditionErrors.Add(conditionErrors)
}

// Counters returns what this node has counted.
func (q *Queue) Counters() ctl.Counters {
	c := &q.count
	return ctl.Counters{
		Published: c.published.Load(), Replayed: c.replayed.Load(),
		Delivered: c.delivered.Load(), Rejected: c.rejected.Load(),
		Removed: c.removed.Load(), Dropped: c.dropped.Load(), Damaged: c.damaged.Load(),
		Filtered: c.filtered.Load(), ConditionErrors: c.conditionErrors.Load(),
	}
}

// Status returns the subqueue's status.
func (s *Subqueue) Status(ctx context.Context) (ctl.Subqueue, error) {
	r, err := s.call(ctx, command{Op: opStatus})
	return r.Status, err
}

// fullStatus adds to what the loop knows.
func (w *worker) fullStatus() ctl.Subqueue {
	s := w.status()
	s.ItemsDiverted = w.loop.Status().ItemsDiverted
	if s.Error != "" || s.Deferred > 0 {
		s.FailedHead = w.failedHead()
	}
	if w.firstOnNode() == w {
		s.Dropped = w.queue.count.dropped.Load()
	}
	storage, d := w.queue.settings()
	batching := d != nil && w.sub.index < storage.Concurrency && s.State == ctl.Running && !s.OneByOne
	if batching && s.Activity == ctl.Idle && s.Deferred == 0 && s.Items > 0 && s.Items < d.policy.Least.Items {
		s.WaitsFor = d.policy.Least.Items
	}
	return s
}

// failedHead returns the id of the item that a skip would take, or "" if there is none.
func (w *worker) failedHead() string {
	head, err := w.loop.Head()
	if err != nil || !head.Failed {
		return ""
	}
	return head.Item.ID.String()
}

// Attempts returns the last requests of all the subqueues, the oldest first.
func (q *Queue) Attempts(ctx context.Context) ([]ctl.Attempt, error) {
	all := []ctl.Attempt{}
	for _, sub := range q.Subqueues() {
		r, err := sub.call(ctx, command{Op: opAttempts})
		if err != nil {
			return nil, err
		}
		all = append(all, r.Attempts...)
	}
	slices.SortStableFunc(all, func(a, b ctl.Attempt) int { return a.Time.Compare(b.Time) })
	return all[max(0, len(all)-keptAttempts):], nil
}

// Status asks each subqueue's worker. One that does not answer has the state Unknown, and shows why as its error.
func (q *Queue) Status(ctx context.Context) (ctl.Queue, error) {
	return q.status(ctx, queue.Spaces(q.engine.Backend))
}

func (q *Queue) status(ctx context.Context, spaces []queue.Space) (ctl.Queue, error) {
	status := ctl.Queue{ID: q.id, Counters: q.Counters(), Nodes: q.nodes()}
	if err := q.addStored(&status); err != nil {
		return ctl.Queue{}, err
	}
	if _, d := q.settings(); d != nil {
		status.URL, status.Format = d.sink.URL, d.sink.Format
	}
	if space := q.spaceAmong(spaces); space != nil {
		status.Disk = new(diskOf(*space, q.isPublishedTo))
	}
	for _, sub := range q.Subqueues() {
		subStatus, err := sub.Status(ctx)
		if err != nil && !sub.exists() { // It was empty, and has gone meanwhile.
			continue
		}
		if err != nil {
			subStatus, err = sub.storedStatus(err)
		}
		if err != nil {
			return ctl.Queue{}, err
		}
		status.Subqueues = append(status.Subqueues, subStatus)
	}
	if len(status.Subqueues) == 0 {
		return ctl.Queue{}, fault.New(fault.NotFound, "%s has just gone; `hubctl status` lists the queues", q.id)
	}
	status.Warning = cmp.Or(q.describeMismatch(), q.capacityWarning(&status))
	addHints(&status)
	return status, nil
}

// addStored fills in what the whole queue has in storage.
func (q *Queue) addStored(status *ctl.Queue) error {
	dead, err := queue.Waiting(q.deadLog())
	if err != nil {
		return err
	}
	status.Dead, status.DiskBytes = dead.Items, q.size()
	if storage, d := q.settings(); d != nil {
		status.MaxSize, status.Retain = storage.MaxSize, storage.Retain.Seconds()
	}
	if log := q.openRetainedLog(); log != nil {
		retained, err := queue.Waiting(log)
		if err != nil {
			return err
		}
		status.Retained, status.RetainedBytes = retained.Items, log.Size()
	}
	return nil
}

// storedStatus is what storage alone can tell of a subqueue whose worker does not answer.
func (s *Subqueue) storedStatus(why error) (ctl.Subqueue, error) {
	status := ctl.Subqueue{Name: s.name, State: ctl.Unknown, Activity: ctl.Retrying, Error: why.Error()}
	for _, log := range s.waitingLogs() {
		waiting, err := queue.Waiting(log)
		if err != nil {
			return status, err
		}
		status.Items += waiting.Items
		status.Bytes += waiting.Bytes
	}
	return status, nil
}

// Daemon returns the status of this node's storage.
func (e *Engine) Daemon() ctl.Daemon {
	status := ctl.Daemon{Node: e.Backend.Node(), Disks: []ctl.Disk{}}
	spaces := queue.Spaces(e.Backend)
	explained := false
	for _, space := range spaces {
		disk := diskOf(space, e.isPublishedTo)
		status.Disks = append(status.Disks, disk)
		if space.Refusal != nil && disk.Error == "" {
			status.Warnings = append(status.Warnings, fmt.Sprintf("the items of %s are missing, which stops no publisher: %v",
				strings.Join(space.MissingLogs, ", "), space.Refusal))
		}
		explained = explained || space.Refusal != nil
	}
	if err := e.Backend.Ready(); err != nil && !explained {
		status.Warnings = append(status.Warnings, "events cannot be stored: "+err.Error())
	}
	status.Warnings = append(status.Warnings, e.oversizedCaps(spaces)...)
	return status
}

// isPublishedTo reports whether a log is one that the publishers of a configured queue append to.
func (e *Engine) isPublishedTo(log string) bool {
	q := e.find(QueueOf(log))
	return q != nil && q.isPublishedTo(log)
}

func (q *Queue) isPublishedTo(log string) bool {
	name := parseLogName(log)
	storage, d := q.settings()
	// Items with a key may still go to a subqueue that a lower concurrency has left over.
	takesItems := name.subqueue <= storage.Concurrency || storage.Key != nil
	return d != nil && name.queue == q.id && name.suffix == "" && takesItems
}

// diskOf describes a space. A log that is missing there counts as a refusal only if it has publishers.
func diskOf(space queue.Space, hasPublishers func(log string) bool) ctl.Disk {
	disk := ctl.Disk{Path: space.Name, FreeBytes: uint64(max(0, space.Free)), TotalBytes: uint64(space.Total)}
	refuses := len(space.MissingLogs) == 0 || slices.ContainsFunc(space.MissingLogs, hasPublishers)
	if space.Refusal != nil && refuses {
		disk.Error = space.Refusal.Error()
	}
	return disk
}

// Statuses returns every queue's status. In a cluster each takes round trips,
// which those that are asked for together share.
func (e *Engine) Statuses(ctx context.Context) []ctl.Queue {
	queues := e.Queues()
	all := make([]ctl.Queue, len(queues))
	spaces := queue.Spaces(e.Backend)
	var group errgroup.Group
	group.SetLimit(128)
	for i, q := range queues {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			status, err := q.status(ctx, spaces)
			if fault.Is(err, fault.NotFound) {
				return nil
			}
			if err != nil { // One queue's trouble must not hide the others.
				status = ctl.Queue{
					ID: q.id, Unknown: true, Warning: "status unknown: " + err.Error(), Subqueues: []ctl.Subqueue{},
				}
			}
			all[i] = status
			return nil
		})
	}
	_ = group.Wait() // None fails.
	return slices.DeleteFunc(all, func(status ctl.Queue) bool { return status.ID == "" })
}

// Share returns this node's share of the queue's status, and calls no other
// node: its own counters, and the subqueues that it holds. What belongs to the
// whole queue goes with the first subqueue, so all nodes' shares add up.
func (q *Queue) Share(ctx context.Context) (ctl.Queue, error) {
	share := ctl.Queue{ID: q.id, Counters: q.Counters()}
	for _, sub := range q.Subqueues() {
		w := sub.worker.Load()
		if w == nil {
			continue
		}
		r, err := w.do(ctx, command{Op: opStatus})
		if err != nil {
			return share, err
		}
		share.Subqueues = append(share.Subqueues, r.Status)
		if sub.index > 0 {
			continue
		}
		if err := q.addStoredShare(&share); err != nil {
			return share, err
		}
	}
	return share, nil
}

// addStoredShare is addStored, but spares a cluster the round trip for a queue that has only waiting items.
func (q *Queue) addStoredShare(share *ctl.Queue) error {
	if q.deadLog().End().Items > 0 || q.openRetainedLog() != nil {
		return q.addStored(share)
	}
	share.DiskBytes = q.size()
	if storage, d := q.settings(); d != nil {
		share.MaxSize = storage.MaxSize
	}
	return nil
}
