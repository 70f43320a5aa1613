package websub

import (
	"time"

	"github.com/bulkhub/bulkhub/batcher"
)

// The limits are all here, and docs/websub.md states them.
const (
	maxForm      = 256 << 10
	maxURL       = 2048
	maxSecret    = 199
	maxHeader    = 1024 // a Content-Type, a validator or a hub.verify_token that is stored
	maxPingURLs  = 1000
	maxWildcards = 16 // in one ping

	// Requests that wait to be verified: in all, for one host, and for one topic and callback.
	maxRequests        = 10000
	maxHostRequests    = 2500
	maxRequestsForPair = 8

	maxContent   = 10 << 20
	maxRedirects = 5

	// Content up to smallContent is bounded by the number of requests in flight.
	// What is larger shares a budget, so that it cannot hold the small up.
	smallContent  = 128 << 10
	fetchMemory   = 64 << 20
	deliverMemory = 128 << 20

	// As the storage fills, these happen in turn. Beyond crowded, fetched updates
	// that a newer one has replaced expire early, though not before keepFetched.
	// Beyond maxFetched, fetches wait. Beyond maxStored, pushes are refused.
	// An update weighs its size and updateWeight, which bounds their number too.
	keepFetched  = time.Minute
	crowded      = 1536 << 20
	maxFetched   = 1792 << 20
	maxStored    = 2 << 30
	updateWeight = 2 << 10
	// stepLimit keeps the log's files small. An update that waits keeps its whole
	// file, with the delivered updates of other topics that are in it.
	stepLimit = 4 << 20

	// maxLatest bounds the storage of the topics' latest pushes, which are kept for a resend.
	// Their files are smaller still, since each push stays until its own topic gets another.
	// Of a small disk or stream they take at most one part in latestShare.
	maxLatest       = 256 << 20
	latestShare     = 8
	latestStepLimit = 512 << 10
	// maxDiscovery is how much of a topic's content is searched for its links.
	maxDiscovery = 64 << 10

	connectTimeout = 10 * time.Second
	verifyTimeout  = 10 * time.Second
	deliverTimeout = 30 * time.Second
	fetchTimeout   = 30 * time.Second
	retryFor       = 24 * time.Hour

	// A fetch waits gatherPings for the rest of a burst, and fetchEvery after the topic's last.
	gatherPings = 250 * time.Millisecond
	fetchEvery  = time.Second

	sweepEvery = 500 * time.Millisecond
	closeGrace = 2 * time.Second
	// storeWriters is how many keys are written at once, to share syncs.
	storeWriters = 64
)

var backoff = batcher.Backoff{Min: time.Second, Max: 10 * time.Minute}

// Requests in flight. Those to a URL that has just failed have slots of their
// own, so whatever hangs can hold up the others only once.
var (
	deliverSlots, redeliverSlots = slots{host: 256, all: 1024}, slots{host: 64, all: 512}
	fetchSlots, refetchSlots     = slots{host: 32, all: 256}, slots{host: 8, all: 128}
	verifySlots                  = slots{host: 256, all: 1024}
)
