package metrics

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/engine"
)

// series is a metric whose first label is the queue.
type series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) series {
	labels = append([]string{"queue"}, labels...)
	return series{prometheus.NewDesc("bulkhub_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) series {
	return series{gauge(name+"_total", help, labels...).desc, prometheus.CounterValue}
}

var (
	waitingItems  = gauge("waiting_items", "Items that wait for delivery.")
	deferredItems = gauge("deferred_items", "Waiting items that failed on their own account, and are retried later.")
	waitingBytes  = gauge("waiting_bytes", "Size of the items that wait, before compression.")
	oldestAge     = gauge("oldest_item_age_seconds", "How long the oldest item has waited; 0 if none waits.")
	deadLetters   = gauge("dead_letters", "Dead letters that are stored.")
	retained      = gauge("retained_items", "Delivered items that are kept under `retain`.")
	diskBytes     = gauge("disk_bytes", "Storage in use, dead letters included.")
	maxDiskBytes  = gauge("max_disk_bytes", "The queue's max_size, if it has one.")
	subqueues     = gauge("subqueues", "Subqueues in each state.", "state")
	failing       = gauge("failing_subqueues", "Subqueues whose items are held up by a failure.")

	published = counter("items_published", "Items that were stored for a publisher.")
	replayed  = counter("items_replayed", "Dead letters that were put back, and retained items that were sent again.")
	delivered = counter("items_delivered", "Items that the destination took.")
	rejected  = counter("items_rejected", "Items that became dead letters.")
	removed   = counter("items_removed", "Items that an operator popped, cleared, removed or moved.")
	dropped   = counter("items_dropped", "Items that made room under when_full: drop_oldest.")
	damaged   = counter("items_damaged", "Items that were lost to damage in storage.")

	filtered        = counter("items_filtered", "Events that did not meet `where`, and were not stored.")
	conditionErrors = counter("condition_errors", "Events that were kept because `where` failed on them.")

	// A sum over subqueues would fall when one moves to another node.
	requestsSent   = counter("requests_sent", "Requests whose whole batch was delivered.", "subqueue")
	requestsFailed = counter("requests_failed", "Requests that failed, wholly or in part.", "subqueue")
	diverted       = counter("items_diverted", "Delivered items that went to a failure store.", "subqueue")
)

// queueCollector reads the queues at each scrape, so they cost nothing in between.
type queueCollector struct {
	engine  *engine.Engine
	timings *Timings
}

// Describe says nothing, since which series exist depends on the queues.
func (*queueCollector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *queueCollector) Collect(out chan<- prometheus.Metric) {
	queues, preferred := c.engine.Queues(), c.timings.preferred()
	exists := make(map[string]bool, len(queues))
	for _, q := range queues {
		exists[q.ID()] = true
	}
	c.timings.collect(out, exists)
	for _, q := range queues {
		share, err := q.Share(context.Background())
		if err != nil {
			out <- prometheus.NewInvalidMetric(waitingItems.desc, fmt.Errorf("queue %s: %w", q.ID(), err))
			continue
		}
		report{out, share.ID, len(queues) > detailed && !preferred[share.ID]}.queue(&share)
	}
}

// report sends one queue's series.
type report struct {
	out chan<- prometheus.Metric
	id  string
	// sparse leaves out what only says that nothing is the matter.
	sparse bool
}

func (r report) send(s series, value float64, labels ...string) {
	if value != 0 || !r.sparse {
		r.out <- prometheus.MustNewConstMetric(s.desc, s.kind, value, append([]string{r.id}, labels...)...)
	}
}

func (r report) queue(share *ctl.Queue) {
	c := &share.Counters
	r.send(published, float64(c.Published))
	r.send(replayed, float64(c.Replayed))
	r.send(delivered, float64(c.Delivered))
	r.send(rejected, float64(c.Rejected))
	r.send(removed, float64(c.Removed))
	r.send(dropped, float64(c.Dropped))
	r.send(damaged, float64(c.Damaged))
	r.send(filtered, float64(c.Filtered))
	r.send(conditionErrors, float64(c.ConditionErrors))
	if len(share.Subqueues) == 0 {
		return
	}
	r.held(share.Subqueues)
	if share.Subqueues[0].Name == share.ID {
		r.send(deadLetters, float64(share.Dead))
		r.send(retained, float64(share.Retained))
		r.send(diskBytes, float64(share.DiskBytes))
	}
	if share.MaxSize > 0 {
		r.send(maxDiskBytes, float64(share.MaxSize))
	}
}

func (r report) held(held []ctl.Subqueue) {
	var items, deferred, bytes, age, failures, running, stopped, orphaned float64
	for i := range held {
		s := &held[i]
		items += float64(s.Items)
		deferred += float64(s.Deferred)
		bytes += float64(s.Bytes)
		if !s.Oldest.IsZero() {
			age = max(age, time.Since(s.Oldest).Seconds())
		}
		failures += count(s.Error != "")
		running += count(s.State == ctl.Running)
		stopped += count(s.State == ctl.Stopped || s.State == ctl.Stopping)
		orphaned += count(s.State == ctl.Orphaned)
		r.send(requestsSent, float64(s.RequestsSent), s.Name)
		r.send(diverted, float64(s.ItemsDiverted), s.Name)
		r.send(requestsFailed, float64(s.RequestsFailed), s.Name)
	}
	r.send(waitingItems, items)
	r.send(deferredItems, deferred)
	r.send(waitingBytes, bytes)
	r.send(oldestAge, age)
	r.send(failing, failures)
	r.send(subqueues, stopped, string(ctl.Stopped))
	r.send(subqueues, orphaned, string(ctl.Orphaned))
	if !r.sparse {
		r.send(subqueues, running, string(ctl.Running))
	}
}
