package queue

import "cmp"

// Write is a change to several logs. On one machine it is stored wholly or not
// at all. In a cluster, a Write that fails may leave a part stored.
type Write struct {
	Appends []Append
	// Reserved lets the Write use the room that publishers cannot. It is for items
	// that are stored already and only move: dead letters, deferrals and replays.
	Reserved bool
	// Source and Settled are the log and the spans that the items leave. A back end that can do so settles
	// them in the same step. Any other ignores them, so the caller must then settle them in its Backlog.
	Source  Log
	Settled []Span
}

// Append is one log's part of a Write. Logs that take the same items should
// be given the same blocks, which are then stored and held in memory once.
type Append struct {
	Log    Log
	Blocks []*Block
}

// Writer is a Backend that takes a Write as a whole.
type Writer interface {
	// Write is described at Submit.
	Write(Write) Commit
}

// Submit starts a Write to logs that b has opened, after every earlier append on
// this node. The Commit gives the place of the first item of the first Append.
// The caller may not change the Write's slices until Wait returns.
func Submit(b Backend, w Write) Commit {
	if writer, ok := b.(Writer); ok {
		return writer.Write(w)
	}
	all := make(commits, len(w.Appends))
	for i, a := range w.Appends {
		all[i] = a.Log.Append(a.Blocks)
	}
	return all
}

// commits is appends to several logs that succeed or fail each by itself.
type commits []Commit

// Wait implements Commit.
func (all commits) Wait() (first Mark, err error) {
	for i, c := range all {
		at, failure := c.Wait()
		if i == 0 {
			first = at
		}
		err = cmp.Or(err, failure)
	}
	return first, err
}
