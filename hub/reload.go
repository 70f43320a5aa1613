package hub

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

// secretsEvery is how often the files behind ${file:…} are looked at.
const secretsEvery = 5 * time.Second

// Reload applies the configuration as it is now, or returns why not and keeps
// the old one. Intake does not pause, and it waits for no delivery.
func (h *Hub) Reload() error {
	err := h.reload(h.load)
	if err != nil {
		h.opts.Logger.Error("the configuration was not reloaded", "error", err)
		return fault.New(fault.Invalid, "the configuration was not reloaded:\n%v", err)
	}
	return nil
}

func (h *Hub) load(current *schema.Config) (*schema.Config, error) {
	switch {
	case h.opts.Load != nil:
		return h.opts.Load()
	case current.File == "":
		return nil, errors.New("it did not come from a file; restart with --config FILE")
	}
	return schema.Load(current.File, schema.Options{})
}

// reload applies what next returns, unless that is nil.
func (h *Hub) reload(next func(current *schema.Config) (*schema.Config, error)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errors.New("the daemon is stopping")
	}
	current := h.applied.Load().config
	config, err := next(current)
	if err != nil || config == nil {
		return err
	}
	if keys := needRestart(current, config); keys != nil {
		return fmt.Errorf("%s can change only with a restart", strings.Join(keys, " and "))
	}
	if err := h.apply(config); err != nil {
		return err
	}
	h.opts.Logger.Info("the configuration was reloaded", "queues", len(config.Queues))
	return nil
}

func needRestart(a, b *schema.Config) (keys []string) {
	for _, setting := range []struct {
		key     string
		changed bool
	}{
		{"listen", a.Listen != b.Listen},
		{"public_listen", a.PublicListen != b.PublicListen},
		{"whether tls is on", (a.TLS.CertFile == "") != (b.TLS.CertFile == "")},
		{"data_dir", a.DataDir != b.DataDir},
		{"control_socket", a.DataDir == b.DataDir && a.ControlSocket != b.ControlSocket},
		{"fsync", a.Fsync != b.Fsync},
		{"cluster", !reflect.DeepEqual(a.Cluster, b.Cluster)},
	} {
		if setting.changed {
			keys = append(keys, setting.key)
		}
	}
	return keys
}

// followSecrets picks up credentials that rotate. It resolves the text that is
// in force again, so a file that is half edited is not applied.
func (h *Hub) followSecrets() {
	tick := time.NewTicker(secretsEvery)
	defer tick.Stop()
	for logged := ""; ; {
		select {
		case <-h.stopping.Done():
			return
		case <-tick.C:
		}
		err := h.reload((*schema.Config).Refresh)
		if err != nil && err.Error() != logged && h.stopping.Err() == nil {
			h.opts.Logger.Warn("a secret's file cannot be used; its last value stays", "error", err)
		}
		logged = fmt.Sprint(err)
	}
}
