// Package script runs the JavaScript of the transmogrify handler in a sandbox.
//
// A script is one function, function(sub_tags, pub_tags, data), whose only way
// out is publish(type, tags, data). It has the ECMAScript built-ins and nothing
// else: no file, network, environment or timer, and its time zone is UTC. Every
// event gets a new JavaScript runtime, so nothing carries over to the next.
//
// # Limits
//
// For one event a script may take 5 s, hold 128 MiB (the event included), nest
// 5,000 calls and publish 1,000 events of 32 MiB in all. Its text may be
// 256 KiB. A script cannot catch the breach of a limit. Memory is checked at
// each publish and every few milliseconds, so a script can be above its limit
// for a moment, but cannot publish then; a heap of twice the limit ends it at
// once, even if part is garbage. An event takes several times its size, so one
// of tens of megabytes may not fit.
//
// # Processes
//
// The engine, goja, can neither bound its memory nor stop a built-in, so scripts
// are compiled and run in child processes: at most four, started on demand,
// which end after 30 idle seconds or with their parent. A child is the running
// binary itself, which this package takes over while it is initialised. The
// program's main does not run there, nor the init of any package that imports
// this one; the init of other packages may.
//
// # What survives in data
//
// Strings keep their value but not their spelling ("\u00e9" becomes "é"). An
// integer beyond ±(2^53-1) arrives as a BigInt, which publish and JSON.stringify
// write back digit for digit; arithmetic that mixes it with ordinary numbers
// needs Number(x). Other numbers are doubles: 1.0 becomes 1, -0 becomes 0,
// digits past the seventeenth are rounded and 1e400 becomes null. Keys keep their
// order, except that array indexes such as "7" come first. Of a repeated key the
// last value stays, and half a surrogate pair in a key becomes U+FFFD.
package script

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	maxSource = 256 << 10

	// One Run takes on no further event once it has reached any of these.
	batchTime      = 100 * time.Millisecond
	batchEvents    = 1000
	batchBytesIn   = 1 << 20
	batchPublished = 10000
	batchBytesOut  = 4 << 20
)

// Input is an event for a script.
type Input struct {
	Tags []string
	// Data is JSON. Anything else is a Failure.
	Data []byte
}

// Event is what one call of publish gave.
type Event struct {
	// Type is not empty. Like Tags, it is otherwise any text the script chose.
	Type string
	Tags []string
	// Data is one valid JSON value on one line.
	Data []byte
}

// Output is what became of one Input.
type Output struct {
	// Published is empty if the script failed.
	Published []Event
	// Failure, unless empty, says in one line why the script failed.
	Failure string
}

// Script is a checked script. It is safe for concurrent use and needs no closing.
type Script struct {
	source string
	pool   *pool
	// share keeps one script from taking all of the pool.
	share semaphore
	// lastSlow is when a call last held a child for long.
	lastSlow atomic.Pointer[time.Time]
}

// Compile checks source without running it. A mistake in it is fault.Invalid;
// fault.Unavailable means that the sandbox could not start.
func Compile(source string) (*Script, error) { return shared.compile(source) }

// CloseIdle ends the child processes that are not at work, and waits for them.
// It is for a clean stop: scripts stay usable.
func CloseIdle() { shared.closeIdle() }

func (p *pool) compile(source string) (*Script, error) {
	if len(source) > maxSource {
		return nil, fault.New(fault.Invalid, "the script is longer than the limit of %d KiB", maxSource>>10)
	}
	s := &Script{source: source, pool: p, share: make(semaphore, maxChildren/2)}
	outputs, err := s.call(context.Background(), &request{Source: source})
	if err != nil {
		return nil, err
	}
	if failure := outputs[0].Failure; failure != "" {
		return nil, fault.New(fault.Invalid, "the script does not compile: %s", failure)
	}
	return s, nil
}

// Run calls the script for a leading part of events, at least one if there are
// any, and returns their outputs in order. Call it again with the rest. An error
// is never the script's doing and comes with no outputs: try again later.
func (s *Script) Run(ctx context.Context, subTags []string, events []Input) ([]Output, error) {
	if len(events) == 0 {
		return nil, nil
	}
	n := 1
	for size := len(events[0].Data); n < min(len(events), batchEvents); n++ {
		size += len(events[n].Data)
		if size > batchBytesIn {
			break
		}
	}
	return s.call(ctx, &request{Source: s.source, SubTags: subTags, Events: events[:n]})
}

// call waits for the script's turn. Scripts that were slow of late share half
// of the children, so that any number of them leave room for the others.
func (s *Script) call(ctx context.Context, req *request) ([]Output, error) {
	if err := s.share.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.share.release()
	if at := s.lastSlow.Load(); at != nil && time.Since(*at) < slowFor {
		if err := s.pool.slow.acquire(ctx); err != nil {
			return nil, err
		}
		defer s.pool.slow.release()
	}
	if err := s.pool.slots.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.pool.slots.release()

	start := time.Now()
	outputs, err := s.pool.call(ctx, req)
	if now := time.Now(); now.Sub(start) > s.pool.limits.Time/5 {
		s.lastSlow.Store(&now)
	}
	return outputs, err
}
