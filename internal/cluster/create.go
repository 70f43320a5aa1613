package cluster

import (
	"context"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
)

// share is the part of the available storage that a new stream gets, in hundredths.
// The log stream leaves some, because once all of NATS is full no lease can be taken and nothing could drain.
type share int64

const (
	logShare share = 90
	// stateShare applies only if the account requires max_bytes. Otherwise the state stream has no limit.
	stateShare share = 5
)

func (s share) of(bytes int64) int64 { return bytes / 100 * int64(s) }

const (
	unlimited = math.MaxInt64
	// assumedStorage stands in for the limit of an account that has none and yet requires max_bytes.
	assumedStorage = 64 << 30
	// smallestStream is the least max_bytes that is worth starting with.
	smallestStream = 64 << 10
)

// accountLimits is what the NATS account allows one replica of a stream.
type accountLimits struct {
	available, perStream int64 // in bytes, or unlimited
	maxBytesRequired     bool
}

func (s *stream) accountLimits() (accountLimits, error) {
	var account *jetstream.AccountInfo
	err := s.attempt(func(ctx context.Context) (err error) {
		account, err = s.js.AccountInfo(ctx)
		return err
	})
	if err != nil {
		return accountLimits{}, err
	}
	// A tier's limit counts one replica, and a plain account's counts all.
	tier, copies := account.Tier, int64(s.Replicas)
	if own, ok := account.Tiers[fmt.Sprint("R", s.Replicas)]; ok {
		tier, copies = own, 1
	}
	limits := accountLimits{available: unlimited, perStream: unlimited, maxBytesRequired: tier.Limits.MaxBytesRequired}
	if tier.Limits.MaxStore > 0 {
		limits.available = max(0, tier.Limits.MaxStore-int64(max(tier.Store, tier.ReservedStore))) / copies
	}
	if tier.Limits.StoreMaxStreamBytes > 0 {
		limits.perStream = tier.Limits.StoreMaxStreamBytes
	}
	return limits, nil
}

// maxBytes returns the limit to ask for, or 0 for none.
func (l accountLimits) maxBytes(part share) int64 {
	hasLimit := l.available != unlimited || l.perStream != unlimited
	switch {
	case part == stateShare && !l.maxBytesRequired:
		return 0
	case !hasLimit && l.maxBytesRequired:
		return part.of(assumedStorage)
	case !hasLimit:
		return allStorage
	}
	return max(smallestStream, min(part.of(l.available), l.perStream))
}

// create makes the stream within the limits of NATS. The account tells its own.
// A server's limits show only in a refusal, after which create asks for less.
func (s *stream) create() error {
	limits, err := s.accountLimits()
	if err != nil {
		return err
	}
	config := s.config
	config.Metadata = maps.Clone(config.Metadata)
	wanted := limits.maxBytes(s.share)
	if s.uncapped && wanted == allStorage {
		wanted = 0
	}
	measuring := wanted == allStorage
	config.MaxBytes = wanted
	for {
		if measuring {
			config.Metadata[metaOwnLimit] = s.ownLimitFor(config.MaxBytes)
		}
		err := s.attempt(func(ctx context.Context) error {
			_, err := s.js.CreateStream(ctx, config)
			return err
		})
		switch {
		case err == nil && config.MaxBytes < wanted && !measuring:
			return s.shrinkToShare(config, wanted)
		case lacksStorage(err) && config.MaxBytes > smallestStream:
			config.MaxBytes = config.MaxBytes / 4 * 3
		case refusesDuplicateWindow(err) && config.Duplicates != 0:
			config.Duplicates = 0 // The server then chooses the longest that it allows.
		default:
			return explainLimit(config.Name, err)
		}
	}
}

// shrinkToShare is for a new stream that has taken nearly all that the servers have.
func (s *stream) shrinkToShare(config jetstream.StreamConfig, wanted int64) error {
	config.MaxBytes = max(s.share.of(config.MaxBytes), min(config.MaxBytes, smallestStream))
	s.Logger.Warn("the NATS servers have less storage (max_file_store, or their disks) than the account allows, "+
		"so the stream is smaller", "stream", config.Name,
		"max_bytes", humanize.IBytes(uint64(config.MaxBytes)), "wanted", humanize.IBytes(uint64(wanted)))
	return s.update(config)
}

func lacksStorage(err error) bool {
	code := errorCode(err)
	return code == codeStorageExceeded || code == codeNoPeers && strings.Contains(err.Error(), "insufficient storage")
}

func refusesDuplicateWindow(err error) bool {
	return errorCode(err) == codeInvalidConfig && strings.Contains(err.Error(), "duplicates window")
}

// explainLimit makes a refusal to create or change a stream permanent, if waiting will not mend it.
func explainLimit(name string, err error) error {
	var remedy string
	switch code := errorCode(err); {
	case lacksStorage(err):
		remedy = "free some storage, or raise the account's max_file and the servers' max_file_store"
	case code == codeNotClustered:
		remedy = "NATS is a single server; run it as a cluster, or set replicas: 1"
	case code == codeTooManyStreams:
		remedy = "Bulkhub needs two streams; raise the account's max_streams"
	case code == codeNoTier:
		remedy = "the account has no limits for that many replicas; change replicas, or give the account that tier"
	case code == codeSubjectsOverlap:
		remedy = "choose another cluster.name"
	case code == codeInvalidConfig, code == codeMaxBytesRequired, code == codeMaxBytesTooLarge:
		remedy = "change that limit in NATS, or the stream with `nats stream edit`"
	default:
		return err
	}
	return permanentf("NATS refuses the stream %s (%w); %s", name, err, remedy)
}
