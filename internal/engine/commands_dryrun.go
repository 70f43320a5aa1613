package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// dryRun foretells a move or a resend. It gathers the same pages, and has them checked in place of stored.
// A page that is refused ends the work on its subqueue, as it would in the command itself.
type dryRun struct {
	selected *Selected
	page     *requeuer
	log      logKey // the log that the page comes from
	stopped  map[int]bool
	refusal  error // the first

	room    int64  // what is left under the target's max_size
	fitting uint64 // the items that there is room for
}

// foretell counts the items that are wanted and that a queue would take, and returns its first refusal.
func (s *Selected) foretell(
	ctx context.Context, to *Queue, report ctl.Progress, wanted func(*queue.Item) bool,
) (ctl.Result, error) {
	storage, _ := to.settings()
	d := dryRun{selected: s, page: newRequeuer(to, Moved), stopped: map[int]bool{}}
	d.room = storage.MaxSize - to.size() + to.retainedSize()

	s.progress.report = report
	err := s.scan(ctx, listStart, func(it *queue.Item) bool {
		if wanted(it) {
			d.add(s.after.log, it)
		}
		return true
	})
	d.checkPage()

	result := s.result()
	result.Bound = s.bound.encode()
	if storage.MaxSize > 0 && d.fitting < result.Count {
		result.Warning = fmt.Sprintf("the max_size of %s leaves room for about %d of them; "+
			"the command stops there, unless %[1]s delivers meanwhile", to.id, d.fitting)
	}
	return result, cmp.Or(err, d.refusal)
}

func (d *dryRun) add(from logKey, it *queue.Item) {
	if from != d.log {
		d.checkPage()
		d.log = from
	}
	if d.stopped[from.subqueue] {
		return
	}
	if full := d.page.add(it); full {
		d.checkPage()
	}
}

func (d *dryRun) checkPage() {
	defer d.page.reset()
	items := d.page.items
	if len(items) == 0 {
		return
	}
	if err := d.selected.CheckRequeue(d.page.to.id, items); err != nil {
		d.refusal = cmp.Or(d.refusal, err)
		d.stopped[d.log.subqueue] = true
		return
	}
	d.selected.progress.Count += uint64(len(items))
	if d.room <= 0 {
		return
	}
	for _, block := range queue.Encode(items) {
		d.room -= int64(len(block.Compressed().Payload))
	}
	if d.room >= 0 {
		d.fitting += uint64(len(items))
	}
}
