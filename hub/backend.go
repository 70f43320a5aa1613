package hub

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/internal/cluster"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// fileSystem is the real one, but in the benchmark's build with a slow disk.
var fileSystem vfs.FS = vfs.OS{}

func (h *Hub) openBackend(config *schema.Config) (queue.Backend, error) {
	local, err := disk.Open(disk.Options{
		Dir: config.DataDir, NoSync: !config.Fsync, Logger: h.opts.Logger, Synced: h.monitor.Synced, FS: fileSystem,
		Paths: queuePaths(config),
	})
	if err != nil {
		return nil, err
	}
	if config.Cluster == nil {
		return local, nil
	}
	shared, err := h.joinCluster(config, local)
	if err != nil {
		return nil, errors.Join(err, local.Close())
	}
	return clusterNode{shared, local}, nil
}

// clusterNode keeps the data folder locked, since the control socket is in it.
type clusterNode struct {
	*cluster.Backend
	local *disk.Backend
}

func (n clusterNode) Close() error { return errors.Join(n.Backend.Close(), n.local.Close()) }

func (h *Hub) joinCluster(config *schema.Config, local *disk.Backend) (*cluster.Backend, error) {
	stranded, err := waitingLogs(local)
	if err != nil {
		return nil, err
	}
	if stranded != nil {
		return nil, fmt.Errorf("cluster: %s holds a local backlog, which a cluster would never deliver: %s; "+
			"start without the cluster section and empty it with hubctl (drain, dead purge, inbox delete), "+
			"or choose another data_dir",
			config.DataDir, strings.Join(stranded, ", "))
	}
	c := config.Cluster
	shared, err := cluster.Open(h.stopping, cluster.Options{
		URLs: c.NATS, Name: c.Name, Replicas: c.Replicas, CredentialsFile: c.CredentialsFile,
		Logger: h.opts.Logger, Synced: h.monitor.Synced,
	})
	if err != nil {
		return nil, err
	}
	if err := h.moveRegistrations(local, shared); err != nil {
		err = fmt.Errorf("cluster: cannot move the registrations in %s: %w", config.DataDir, err)
		return nil, errors.Join(err, shared.Close())
	}
	// The inbox's ids are its log's item numbers, and readers remember the last one that they saw.
	if err := shared.ContinueNumbering(local, ".inbox"); err != nil {
		err = fmt.Errorf("cluster: cannot carry the inbox's ids over from %s: %w", config.DataDir, err)
		return nil, errors.Join(err, shared.Close())
	}
	return shared, nil
}

// waitingLogs describes the logs that hold items.
func waitingLogs(b queue.Backend) (found []string, err error) {
	logs, err := b.Logs()
	if err != nil {
		return nil, err
	}
	for _, stored := range logs {
		if strings.HasPrefix(stored.Name, ".") && strings.Contains(stored.Name, "/") { // A feature's notes on its log.
			continue
		}
		log, err := b.OpenLog(stored)
		if err != nil {
			return nil, err
		}
		waiting, err := queue.Waiting(log)
		err = errors.Join(err, log.Close())
		if err != nil {
			return nil, err
		}
		if waiting.Items > 0 {
			found = append(found, fmt.Sprintf("%d in %s", waiting.Items, strings.TrimPrefix(stored.Name, ".")))
		}
	}
	return found, nil
}

// portable starts the keys that mean the same on any back end. WebSub's progress
// does not, as it counts places in a log; its subscriptions are made to fit the log that they find.
var portable = []string{"endpoint/", "subscription/", "websub/subscription/"}

// moveRegistrations keeps the URLs that senders know working when a machine joins a cluster.
// They leave the machine, or each start would bring back those deleted since.
func (h *Hub) moveRegistrations(from, to queue.Store) error {
	values := map[string][]byte{}
	for _, prefix := range portable {
		stop, err := from.WatchKeys(prefix, func(key string, value []byte) { values[key] = value })
		if err != nil {
			return err
		}
		stop()
	}
	var moves errgroup.Group
	moves.SetLimit(64)
	for key, value := range values {
		moves.Go(func() error {
			if err := to.Update(key, func(old []byte) ([]byte, error) {
				if old != nil {
					return old, nil
				}
				return value, nil
			}); err != nil {
				return err
			}
			return queue.Put(from, key, nil)
		})
	}
	if len(values) > 0 {
		h.opts.Logger.Info("moving this machine's registrations into the cluster", "registrations", len(values))
	}
	return moves.Wait()
}

// storedPath returns a queue's path as the back end knows it, where "" is the default.
func storedPath(config *schema.Config, path string) string {
	if config.Cluster != nil || path == disk.QueueFolder(config.DataDir) {
		return ""
	}
	return path
}

// queuePaths returns the paths that the file gives its queues, each once.
func queuePaths(config *schema.Config) (paths []string) {
	for _, q := range config.Deliveries() {
		if path := storedPath(config, q.Path); path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}
