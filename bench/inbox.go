package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/ctl"
)

// rareRecords is how many of a large inbox's records, evenly spread, belong to the rare sender.
const rareRecords = 100

func init() {
	register(
		scenario{
			name: "inbox", group: "inbox", base: "single", run: inboxIntake,
			about: "webhooks into the inbox, on 64 connections",
		},
		scenario{
			name: "inbox-million", group: "inbox", optional: true, run: inboxMillion,
			about: "list and delete among 1,000,000 records",
		},
	)
}

func startInbox(t *trial) (*ctl.Client, error) {
	if err := t.startHubd("inbox:\n"); err != nil {
		return nil, err
	}
	c, err := ctl.New(ctl.Target{Socket: filepath.Join(t.daemon.dir, "data", "hubd.sock")})
	if err == nil {
		t.cleanup(c.Close)
	}
	return c, err
}

func inboxPublisher(t *trial, sender string, requests int) *publisher {
	l := singleLoad
	l.path, l.requests, l.conns, l.generate = "/hooks/"+sender, requests, min(l.conns, requests), appendEvent
	return newPublisher(l, t.daemon.addr, t.seed)
}

func inboxIntake(t *trial) error {
	c, err := startInbox(t)
	if err != nil {
		return err
	}
	p := inboxPublisher(t, "bench", singleLoad.sized(t).requests)
	if err := p.run(); err != nil {
		return err
	}
	summary, err := c.InboxSummary(context.Background(), ctl.RecordQuery{Sender: "bench"})
	t.record(p.requests, time.Since(p.began))
	t.result.Lost, t.result.AckP99 = p.requests-int(summary.Records), millis(quantile(p.took, 0.99))
	return err
}

func inboxMillion(t *trial) error {
	c, err := startInbox(t)
	if err != nil {
		return err
	}
	busy, rare := inboxPublisher(t, "busy", t.scaled(1_000_000/rareRecords)), inboxPublisher(t, "rare", 1)
	total, began := (busy.requests+1)*rareRecords, time.Now()
	for range rareRecords {
		for _, p := range []*publisher{busy, rare} {
			p.next.Store(0)
			if err := p.run(); err != nil {
				return err
			}
		}
	}
	filling := time.Since(began)
	t.daemon.stop(os.Kill) // the harder start: no snapshot is stored on the way down
	t.figure("fill peak", mebibytes(t.daemon.peak), "MiB")
	if err := t.timed("start", t.daemon.start); err != nil {
		return err
	}
	for _, page := range []struct {
		name  string
		query ctl.RecordQuery
	}{
		{"first page", ctl.RecordQuery{}},
		{"rare sender", ctl.RecordQuery{Sender: "rare"}},
		{"middle", ctl.RecordQuery{After: uint64(total-rareRecords) / 2}},
		{"newest", ctl.RecordQuery{Newest: true}},
	} {
		if err := t.timed(page.name, func() error { return wantFullPage(c, page.query) }); err != nil {
			return err
		}
	}
	deleted, began := total/2, time.Now()
	if err := deleteEveryOther(c, total); err != nil {
		return err
	}
	t.figure("deletes", float64(deleted)/time.Since(began).Seconds(), "/s")
	if err := t.timed("page after deletes", func() error { return wantFullPage(c, ctl.RecordQuery{}) }); err != nil {
		return err
	}
	summary, err := c.InboxSummary(context.Background(), ctl.RecordQuery{})
	t.record(total, filling)
	t.result.Lost = total - deleted - int(summary.Records)
	return err
}

func wantFullPage(c *ctl.Client, q ctl.RecordQuery) error {
	page, err := c.RecordPage(context.Background(), q)
	if err == nil && len(page) != rareRecords {
		err = fmt.Errorf("%+v gave %d records, want %d", q, len(page), rareRecords)
	}
	return err
}

// deleteEveryOther makes a request for each record, which leaves as many gaps as there can be.
func deleteEveryOther(c *ctl.Client, total int) error {
	const workers = 16
	var group errgroup.Group
	for w := range workers {
		group.Go(func() error {
			own, err := ctl.New(c.Target())
			if err != nil {
				return err
			}
			defer own.Close()
			for id := 2 + 2*w; id <= total && err == nil; id += 2 * workers {
				err = own.DeleteRecord(context.Background(), uint64(id))
			}
			return err
		})
	}
	return group.Wait()
}
