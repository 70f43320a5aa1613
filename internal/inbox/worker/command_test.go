package worker

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
)

func TestNoHeaderSetsAVariableOutsideThePrefix(t *testing.T) {
	inherited := []string{"PATH=/bin", "HUB_TOKEN=s3cret", "HUB_INBOX_HEADER_STALE=1"}
	env := environment(inherited, ctl.Record{Headers: http.Header{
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
	command := Command{Argv: []string{"sh", "-c", "sleep 600; true"}, Timeout: 20 * time.Millisecond}
	err := command.Run(t.Context(), ctl.Record{})
	if err == nil || !strings.Contains(err.Error(), "--timeout") {
		t.Errorf("got %v", err)
	}
}
