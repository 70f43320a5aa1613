package hub

import (
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

func (h *Hub) openBackend(config *schema.Config) (queue.Backend, error) {
	local, err := disk.Open(disk.Options{Dir: config.DataDir, NoSync: !config.Fsync, Logger: h.opts.Logger, Synced: h.timings.synced})
	if err != nil {
		return nil, err
	}
	return local, nil
}

// storedPath returns a queue's path as the back end knows it, where "" is the default.
func storedPath(config *schema.Config, path string) string {
	if config.Cluster != nil || path == disk.QueueFolder(config.DataDir) {
		return ""
	}
	return path
}
