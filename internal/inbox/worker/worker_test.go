package worker

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// memory is an Inbox whose next calls, as many as away, fail.
type memory struct {
	ids  []uint64
	away int
}

func (m *memory) reach(ctx context.Context) error {
	if m.away > 0 {
		m.away--
		return fault.New(fault.Unavailable, "away")
	}
	return ctx.Err()
}

func (m *memory) RecordPage(ctx context.Context, q ctl.RecordQuery) (page []ctl.Record, _ error) {
	if err := m.reach(ctx); err != nil {
		return nil, err
	}
	for _, id := range m.ids {
		if id > q.After && len(page) < 2 {
			page = append(page, ctl.Record{ID: id})
		}
	}
	return page, nil
}

func (m *memory) Record(ctx context.Context, id uint64) (ctl.Record, error) {
	if !slices.Contains(m.ids, id) {
		return ctl.Record{}, fault.New(fault.NotFound, "gone")
	}
	return ctl.Record{ID: id}, m.reach(ctx)
}

func (m *memory) DeleteRecords(ctx context.Context, which ctl.RecordSelection) (uint64, error) {
	err := m.reach(ctx)
	if err == nil {
		m.ids = slices.DeleteFunc(m.ids, func(id uint64) bool { return id == which.IDs[0] })
	}
	return 1, err
}

func newWorker(m *memory, handle func(id uint64) error) *Worker {
	return &Worker{
		Inbox: m, Retry: backoff.Backoff{Min: time.Second, Max: time.Minute}, Report: func(Outcome) {}, Away: func(error) {},
		Handle: func(r ctl.Record) error { return handle(r.ID) },
	}
}

func TestAFailingRecordBacksOffAndBlocksNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, tries := &memory{ids: []uint64{1, 2, 3, 4}}, map[uint64]int{}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		err := newWorker(m, func(id uint64) error {
			if tries[id]++; id == 4 {
				m.away = 5 // The daemon restarts before the delete.
			}
			if id == 1 || id == 3 && tries[id] < 3 {
				return errors.New("failed")
			}
			return nil
		}).Run(ctx)
		if err != nil || !slices.Equal(m.ids, []uint64{1}) || tries[1] < 8 || tries[1] > 13 || tries[2] != 1 || tries[3] != 3 || tries[4] != 1 {
			t.Errorf("got %v, leaving %v after the tries %v", err, m.ids, tries)
		}
	})
}

func TestAStopFinishesTheRecordInHand(t *testing.T) {
	m := &memory{ids: []uint64{1, 2}}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	if err := newWorker(m, func(uint64) error { stop(); return nil }).Run(ctx); err != nil || !slices.Equal(m.ids, []uint64{2}) {
		t.Errorf("got %v, leaving %v", err, m.ids)
	}
}

func TestNoHeaderSetsAVariableOutsideThePrefix(t *testing.T) {
	env := environment([]string{"PATH=/bin", "HUB_TOKEN=s3cret", "HUB_INBOX_HEADER_STALE=1"}, ctl.Record{Headers: http.Header{
		"Proxy": {"evil"}, "X-Event": {"push", "$(id)"}, "X_event": {"forged"},
	}})
	for _, pair := range env[1:] {
		if !strings.HasPrefix(pair, envPrefix) || strings.Contains(pair, "STALE") || strings.HasSuffix(pair, "=forged") {
			t.Errorf("the environment has %s", pair)
		}
	}
	if env[0] != "PATH=/bin" || !slices.Contains(env, "HUB_INBOX_HEADER_X_EVENT=push, $(id)") {
		t.Errorf("got %q", env)
	}
}

func TestACommandThatHangsIsEnded(t *testing.T) {
	err := Command{Argv: []string{"sh", "-c", "sleep 600; true"}, Timeout: 20 * time.Millisecond}.Run(t.Context(), ctl.Record{})
	if err == nil || !strings.Contains(err.Error(), "--timeout") {
		t.Errorf("got %v", err)
	}
}
