package handlersink

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/netguard"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// Check finds the mistakes in the configured subscriptions' handlers. It passes
// over a setting that still holds a ${…}, as under --no-secrets.
func Check(config *schema.Config) (problems schema.Problems) {
	for i := range config.Subscriptions {
		s := &config.Subscriptions[i]
		err := Compiler{Config: config}.check(topology.SubscriptionRecord(s))
		if found, ok := errors.AsType[schema.Problems](err); ok {
			err = slices.DeleteFunc(found, func(p schema.Problem) bool { return unresolved(s.Handler, p.Key) })
		}
		problems = append(problems, problemsInFile(config, i, err)...)
	}
	return problems
}

func unresolved(h schema.Handler, key string) bool {
	value := h.Name
	if setting, ok := strings.CutPrefix(key, "config."); ok {
		setting = setting[:strings.IndexAny(setting+".", ".[")]
		value = gjson.GetBytes(h.Config, gjson.Escape(setting)).Raw
	} else if key == "config" {
		value = string(h.Config)
	}
	return key != "config.script" && strings.Contains(value, "${")
}

// problemsInFile gives the problems of a subscription's handler their lines in the file.
func problemsInFile(config *schema.Config, index int, err error) (placed schema.Problems) {
	problems, ok := errors.AsType[schema.Problems](err)
	if !ok && err != nil {
		problems = schema.Problems{{Message: err.Error()}}
	}
	for _, p := range problems {
		path := []string{"subscriptions", strconv.Itoa(index), "handler", p.Key}
		placed = append(placed, config.Problem(path, errors.New(p.Message)))
	}
	return placed
}

// checkCallbackAddress refuses a callback that the guard is sure to refuse. A
// host's name passes, since its addresses are checked each time that one is dialled.
func checkCallbackAddress(callback string, allow []netip.Prefix) error {
	u, err := url.Parse(callback)
	if err != nil {
		return err
	}
	addr, err := netip.ParseAddr(u.Hostname())
	if err != nil {
		return nil //nolint:nilerr // It is a name.
	}
	if err := (netguard.Guard{Allow: allow}).Check(addr); err != nil {
		return fault.New(fault.Forbidden, "handler.config.callback: %v; auth.allow_networks can allow it", err)
	}
	return nil
}
