package refusals

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
)

func TestAKindIsLoggedAtOnceAndThenNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ledger := NewLedger(slog.New(slog.NewTextHandler(&log, nil)))
		for range 100 {
			ledger.Add(Refusal{Kind: Kind{"q", "a", fault.Invalid}})
			time.Sleep(logEvery / 50)
		}
		ledger.Add(Refusal{Kind: Kind{"q", "a", fault.TooLarge}, Cause: "the latest"})
		if strings.Count(log.String(), "\n") != 3 || !strings.Contains(log.String(), "count=51") {
			t.Errorf("the log is:\n%s", &log)
		}
		status := ledger.Status("q")
		if status.Count != 101 || status.ByCode["invalid"] != 100 || !strings.Contains(status.Last.Message, "latest") {
			t.Errorf("%+v", status)
		}
	})
}

func TestManyKindsAreBoundedButAllCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ledger := NewLedger(slog.New(slog.NewTextHandler(&log, nil)))
		for i := range 3 * maxKinds {
			ledger.Add(Refusal{Kind: Kind{fmt.Sprint("q", i), "a", fault.Invalid}})
		}
		kinds, lines := len(ledger.Counts()), strings.Count(log.String(), "\n")
		if kinds != maxKinds+1 || lines != logBurst || ledger.Status("").Count != 3*maxKinds {
			t.Errorf("%d kinds, %d lines, %+v", kinds, lines, ledger.Status(""))
		}
	})
}

func TestASecretIsMaskedBeforeTheCauseIsCut(t *testing.T) {
	const token = "hunter2-hunter2"
	var log strings.Builder
	ledger := NewLedger(slog.New(slog.NewTextHandler(&log, nil)))
	ledger.Add(Refusal{
		Kind:   Kind{"q", "a", fault.Invalid},
		Cause:  strings.Repeat(" ", maxCause-8) + token + strings.Repeat("x", 5000),
		Masker: redact.New(token),
	})
	shown := log.String() + ledger.Status("q").Last.Message
	if strings.Contains(shown, "hunter") || len(shown) > 3*maxCause {
		t.Errorf("%d bytes: %s", len(shown), shown)
	}
}
