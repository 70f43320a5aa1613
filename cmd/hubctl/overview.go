package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
)

// unknown stands for a figure that storage could not give.
const unknown = "unknown"

// recentRefusal is for how long after the last refusal status speaks of them.
const recentRefusal = 15 * time.Minute

var overviewHeading = []string{
	"QUEUE", "STATE", "STATUS", "ITEMS", "BYTES", "OLDEST", "SENT", "FAILED", "DEAD", "NODE", "DEFERRED", "RETAINED",
}

// optionalColumns is the number of last columns that show only if a row has something in them.
const optionalColumns = 3

// overview prints a row for each subqueue, their totals, and then what is wrong and what to do.
func (o *output) overview(queues []ctl.Queue, daemon ctl.Daemon) {
	if len(queues) == 0 {
		o.line("No queues. Add one under `queues:` in the configuration, then run `hubctl reload`.")
	} else {
		o.table(overviewRows(queues))
	}
	for i, problem := range slices.Concat(daemonProblems(daemon), problems(queues)) {
		if i == 0 {
			o.line("")
		}
		o.line("%s", problem)
	}
}

func overviewRows(queues []ctl.Queue) [][]string {
	rows := [][]string{slices.Clone(overviewHeading)}
	var total ctl.Subqueue
	var whole ctl.Queue
	for _, q := range queues {
		whole.Dead += q.Dead
		whole.Retained += q.Retained
		whole.Unknown = whole.Unknown || q.Unknown
		if q.Unknown {
			rows = append(rows, unknownRow(q.ID, unknown))
		}
		for i, s := range q.Subqueues {
			state := string(s.State)
			if s.OneByOne && s.State == ctl.Running {
				state += " (start-one)"
			}
			dead, retained := "-", "-"
			if i == 0 {
				dead, retained = number(q.Dead), numberOrDash(q.Retained)
			}
			last := []string{dead, cmp.Or(s.Node, "-"), numberOrDash(s.Deferred), retained}
			rows = append(rows, slices.Concat([]string{s.Name, state, activity(s)}, figures(s), last))
			addTo(&total, s)
		}
	}
	if whole.Unknown {
		return dropEmptyColumns(append(rows, unknownRow("TOTAL", "")))
	}
	last := []string{number(whole.Dead), "", numberOrDash(total.Deferred), numberOrDash(whole.Retained)}
	return dropEmptyColumns(append(rows, slices.Concat([]string{"TOTAL", "", ""}, figures(total), last)))
}

func unknownRow(name, state string) []string {
	row := make([]string, len(overviewHeading))
	copy(row, []string{name, state, state, unknown})
	return row
}

func dropEmptyColumns(rows [][]string) [][]string {
	for column := len(overviewHeading) - 1; column >= len(overviewHeading)-optionalColumns; column-- {
		filled := func(row []string) bool { return row[column] != "" && row[column] != "-" }
		if slices.ContainsFunc(rows[1:], filled) {
			continue
		}
		for i, row := range rows {
			rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return rows
}

func numberOrDash(n uint64) string {
	if n == 0 {
		return "-"
	}
	return number(n)
}

func figures(s ctl.Subqueue) []string {
	return []string{number(s.Items), byteSize(s.Bytes), age(s.Oldest), number(s.ItemsSent), number(s.RequestsFailed)}
}

func addTo(total *ctl.Subqueue, s ctl.Subqueue) {
	total.Items += s.Items
	total.Bytes += s.Bytes
	total.Dropped += s.Dropped
	total.ItemsDiverted += s.ItemsDiverted
	total.Deferred += s.Deferred
	total.ItemsSent += s.ItemsSent
	total.RequestsFailed += s.RequestsFailed
	if !s.Oldest.IsZero() && (total.Oldest.IsZero() || s.Oldest.Before(total.Oldest)) {
		total.Oldest = s.Oldest
	}
}

// daemonProblems lists what is wrong with no one queue.
func daemonProblems(d ctl.Daemon) (lines []string) {
	for _, disk := range d.Disks {
		if nearlyFull(&disk) {
			lines = append(lines, "disk: "+describeDisk(&disk))
		}
	}
	lines = append(lines, d.Warnings...)
	if text := describeRefusals(d.Refusals); text != "" {
		lines = append(lines, "publishers: "+text)
	}
	return lines
}

// nearlyFull reports whether a disk, which may be nil, refuses events or has less than a tenth free.
func nearlyFull(d *ctl.Disk) bool {
	return d != nil && (d.Error != "" || d.FreeBytes < d.TotalBytes/10)
}

func describeDisk(d *ctl.Disk) string {
	text := d.Path
	if d.TotalBytes > 0 {
		text += fmt.Sprintf(" has %s free of %s", byteSize(d.FreeBytes), byteSize(d.TotalBytes))
	}
	if d.Error != "" {
		text += "; publishers are refused: " + d.Error
	}
	return text
}

// describeRefusals is empty unless there was a refusal of late.
func describeRefusals(r ctl.Refusals) string {
	if r.Last == nil || time.Since(r.Last.Time) > recentRefusal {
		return ""
	}
	return fmt.Sprintf("%s refused; the last, %s ago from %s, with %s: %s", plural(r.Count, "request"),
		age(r.Last.Time), cmp.Or(r.Last.Client, "a client"), r.Last.Code, shorten(r.Last.Message, 200))
}

// problems lists each queue's warnings and errors, and the way out. Subqueues that fail alike share a line.
func problems(queues []ctl.Queue) (lines []string) {
	for _, q := range queues {
		for _, text := range queueProblems(q) {
			lines = append(lines, q.ID+": "+text)
		}
		lines = append(lines, shared(q, describeError)...)
		lines = append(lines, shared(q, describeDeferred)...)
		lines = append(lines, shared(q, stuckHint)...)
	}
	return lines
}

func queueProblems(q ctl.Queue) (texts []string) {
	if q.Warning != "" {
		texts = append(texts, q.Warning)
	}
	if nearlyFull(q.Disk) && q.DiskBytes > 0 && uint64(q.DiskBytes) >= q.Disk.TotalBytes/20 {
		texts = append(texts, fmt.Sprintf("it takes up %s of %s", byteSize(uint64(q.DiskBytes)), q.Disk.Path))
	}
	if slices.ContainsFunc(q.Nodes, func(n ctl.Node) bool { return n.State != ctl.NodeUp }) {
		for _, node := range q.Nodes {
			texts = append(texts, describeNode(node))
		}
	}
	var total ctl.Subqueue
	for _, s := range q.Subqueues {
		addTo(&total, s)
	}
	if total.Dropped > 0 {
		texts = append(texts, plural(total.Dropped, "item")+" dropped at max_size since the daemon started")
	}
	if total.ItemsDiverted > 0 {
		texts = append(texts, plural(total.ItemsDiverted, "document")+" went to the destination's failure store")
	}
	if q.Counters.ConditionErrors > 0 {
		texts = append(texts, "`where` failed on "+plural(q.Counters.ConditionErrors, "event")+", which it kept")
	}
	if describeRefusals(q.Refusals) != "" {
		texts = append(texts, plural(q.Refusals.Count, "request")+" refused, the last with "+q.Refusals.Last.Code)
	}
	return texts
}

func describeNode(n ctl.Node) string {
	if n.State == ctl.NodeUp {
		return fmt.Sprintf("%s is %s", n.URL, n.State)
	}
	return fmt.Sprintf("%s is %s (%.0fs left): %s", n.URL, n.State, n.Seconds, shorten(n.Error, 200))
}

// describeError leaves out an error that describeDeferred tells.
func describeError(s ctl.Subqueue) string {
	if s.Deferred > 0 && s.Error == s.DeferredError {
		return s.StopReason
	}
	return shorten(cmp.Or(s.StopReason, s.Error), 200)
}

func describeDeferred(s ctl.Subqueue) string {
	if s.Deferred == 0 || s.DeferredError == "" {
		return ""
	}
	return "items are deferred: " + shorten(s.DeferredError, 300)
}

// stuckHint leaves out a wait for min_items, which is what the configuration asks for.
func stuckHint(s ctl.Subqueue) string {
	if s.WaitsFor > 0 {
		return ""
	}
	return s.Hint
}

// minItemsHint is the hint that stuckHint leaves out.
func minItemsHint(s ctl.Subqueue) string {
	if s.WaitsFor == 0 {
		return ""
	}
	return s.Hint
}

// shared returns a line for each text that any subqueue has, after the names of all that have it.
func shared(q ctl.Queue, textOf func(ctl.Subqueue) string) []string {
	var texts []string
	names := map[string][]string{}
	for _, s := range q.Subqueues {
		text := textOf(s)
		if text != "" && names[text] == nil {
			texts = append(texts, text)
		}
		names[text] = append(names[text], s.Name)
	}
	for i, text := range texts {
		texts[i] = shorten(strings.Join(names[text], ", "), 80) + ": " + text
	}
	return texts
}
