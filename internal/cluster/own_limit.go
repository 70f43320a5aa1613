package cluster

import (
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
)

// If the NATS account has no limit, the log stream has no max_bytes either, and the nodes keep to a limit
// of their own. NATS would reserve a max_bytes, which leaves other streams no room. Worse, a 2.11 server
// takes its limit from the disk's free space at each start, and does not restore a stream that no longer fits.
//
// The servers tell their storage only by refusing a stream. So the stream
// is made with the largest max_bytes that they accept, which is then removed.
const (
	// metaOwnLimit is the stream's metadata key for that limit, in bytes.
	metaOwnLimit = "bulkhub_max_bytes"
	// allStorage is more than any server has, so a stream that asks for it gets what there is.
	allStorage = 1 << 50
)

// ownLimitFor returns the value of metaOwnLimit for servers that accept a max_bytes.
func (s *stream) ownLimitFor(maxBytes int64) string {
	return strconv.FormatInt(s.share.of(maxBytes), 10)
}

// limitOf returns how many bytes a stream may hold, or 0 for any number. A max_bytes wins over metaOwnLimit.
func limitOf(config jetstream.StreamConfig) int64 {
	if config.MaxBytes > 0 {
		return config.MaxBytes
	}
	own, _ := strconv.ParseInt(config.Metadata[metaOwnLimit], 10, 64) // An absent value gives 0.
	return max(0, own)
}

// releaseMeasuredStorage removes the max_bytes that the stream was made with, if that
// only served to measure the servers. Any node may do it, as the first may have died.
func (s *stream) releaseMeasuredStorage() error {
	config := s.opened.Config
	if config.MaxBytes <= 0 || config.Metadata[metaOwnLimit] != s.ownLimitFor(config.MaxBytes) {
		return nil
	}
	config.MaxBytes = -1
	if err := s.update(config); err != nil {
		return err
	}
	s.Logger.Info("the NATS account has no max_file, so the nodes limit the stream to most of the servers' storage; "+
		"`nats stream edit --max-bytes` sets another limit",
		"stream", config.Name, "limit", humanize.IBytes(uint64(limitOf(config))))
	return nil
}
