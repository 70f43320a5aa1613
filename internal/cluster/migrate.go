package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Format 2 reads every message of format 1, so a migration rewrites only the
// streams' configuration. Its job is to keep nodes of format 1 away, since they
// cannot read what format 2 stores. They refuse the new format as they start.
// One that was cut off meanwhile reads only the identity again, so that changes too.
const (
	metaFormat   = "bulkhub_format"
	metaIdentity = "bulkhub_identity"

	currentFormat  = "2"
	previousFormat = "1"
	// migratedSuffix ends a migrated stream's identity.
	migratedSuffix = ".2"
)

// identityOf tells a stream from a later one of the same name. For this format a migration does not change it.
func identityOf(config jetstream.StreamConfig) string {
	return strings.TrimSuffix(config.Metadata[metaIdentity], migratedSuffix)
}

// migrate brings the streams to the current format. It is safe to repeat, and to run on several nodes at once.
func (b *Backend) migrate() error {
	outdated := slices.DeleteFunc(b.streams(), func(s *stream) bool {
		return s.opened.Config.Metadata[metaFormat] == currentFormat
	})
	if len(outdated) == 0 {
		return nil
	}
	stopped, err := b.stoppedOldNodes()
	if err != nil {
		return err
	}
	for _, node := range stopped {
		_, _ = b.store.state.put(write{name: named(kindNode, node)}) // One that stays costs only its room.
	}
	for _, s := range outdated {
		if err := s.migrate(); err != nil {
			return fmt.Errorf("migrating the stream %s: %w", s.config.Name, err)
		}
	}
	b.connection.Logger.Info("migrated the cluster's streams", "from", previousFormat, "to", currentFormat)
	return nil
}

// stoppedOldNodes lists the nodes of the previous format that left a heartbeat. It fails if one may be alive.
func (b *Backend) stoppedOldNodes() ([]string, error) {
	st := b.store.state
	heartbeats := st.withPrefix(named(kindNode, ""))
	maps.DeleteFunc(heartbeats, func(_ string, e entry) bool { return isMember(e) })
	nodes := slices.Sorted(maps.Keys(heartbeats))
	for _, node := range nodes {
		if b.connected(node) {
			return nil, permanentf("the streams need migrating to format %s, but the node %s still runs an earlier "+
				"release of Bulkhub; stop every such node, then start this one again", currentFormat, node)
		}
	}
	for _, node := range nodes {
		age := st.stream.opened.TimeStamp.Sub(time.Unix(0, heartbeats[node].at))
		if age < evictionHeartbeats*st.stream.heartbeatEvery {
			return nil, fmt.Errorf("the node %s, of an earlier release, was alive a moment ago", node)
		}
	}
	return nodes, nil
}

func (s *stream) migrate() error {
	config := s.opened.Config
	config.Metadata = maps.Clone(config.Metadata)
	config.Metadata[metaFormat] = currentFormat
	config.Metadata[metaIdentity] = identityOf(config) + migratedSuffix
	if s.share == logShare {
		enlarged, err := s.enlargeIfFull(config)
		if enlarged || err != nil {
			return err
		}
	}
	return explainLimit(config.Name, s.update(config))
}

// enlargeIfFull gives a reserve to a log stream that publishers have filled to
// the end, as format 1 let them. It takes at most half of what the account has left.
func (s *stream) enlargeIfFull(config jetstream.StreamConfig) (enlarged bool, _ error) {
	if s.usage.free(forPublishers) > 0 {
		return false, nil
	}
	limits, err := s.accountLimits()
	if err != nil {
		return false, err
	}
	config.MaxBytes = min(config.MaxBytes+min(reserveOf(config.MaxBytes), limits.available/2), limits.perStream)
	err = s.update(config)
	if errorCode(err) != 0 {
		s.Logger.Warn("the log stream is full and cannot be enlarged, so dead letters may find no room; "+
			"raise it with `nats stream edit --max-bytes`", "stream", config.Name, "error", err)
		return false, nil
	}
	return err == nil, err
}

func (s *stream) update(config jetstream.StreamConfig) error {
	return s.attempt(func(ctx context.Context) error {
		asked := time.Now()
		updated, err := s.js.UpdateStream(ctx, config)
		if err == nil {
			s.usage.observe(updated.CachedInfo(), asked)
		}
		return err
	})
}
