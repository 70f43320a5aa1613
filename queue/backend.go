package queue

import (
	"context"
	"errors"
	"iter"
)

// Backend keeps everything that Bulkhub stores. Several nodes may share one.
type Backend interface {
	Store
	Leases
	// OpenLog opens a log, which takes up no storage before its first append.
	// A node has each name open at most once.
	OpenLog(LogOptions) (Log, error)
	// Logs lists the logs that take up storage.
	Logs() ([]LogOptions, error)
	// Ready returns why events cannot be stored now, or nil.
	Ready() error
	// Close is called once every log is closed and every lease released.
	Close() error
}

// LogOptions names a log.
type LogOptions struct {
	// Name is "ID" or "ID.2" for a subqueue, or a dot and a word, such as ".inbox", for
	// a log that is no queue. Such a name, a slash and a word, as in "ID/dead", is a side log.
	Name string
	// Path is the parent folder, on a back end that has folders. Empty is the default.
	Path string
}

// PathLister is a Backend that has folders.
type PathLister interface {
	// LogsUnder names the logs that have folders under a LogOptions.Path, which the
	// Backend may not have used before. From then on, Logs lists them too.
	LogsUnder(path string) ([]string, error)
}

// ErrNotEmpty is returned for removing a log that holds unsettled items.
var ErrNotEmpty = errors.New("the log still holds items")

// Log is a numbered sequence of items, stored in blocks, with one cursor. Any
// node may append and scan. Only the holder of the log's lease saves the cursor.
// Its methods are safe for concurrent use.
type Log interface {
	// Append adds the blocks after those of every earlier call on this node,
	// without waiting for the sync. Appends that wait together share one.
	// Submit appends to several logs at once.
	Append(blocks []*Block) Commit
	// End is the place after the last durable item.
	End() Mark
	// Scan yields the durable blocks in order, from the one that holds item
	// number from. It consumes nothing. Where blocks were damaged or given
	// back it goes on with the next, so their marks show a gap. A gap, or a
	// scan that stops short of End with no error, is taken for lost items.
	Scan(from uint64) iter.Seq2[Stored, error]
	// Watch sets, or with nil clears, the function that is called after End
	// has advanced, one call at a time. It gets the new blocks if this node has
	// them at hand. It must be quick, and may not call Append, Watch or Close.
	Watch(func(added []Stored))
	// Cursor returns a copy of the cursor that was saved last, by any node.
	Cursor() (*Cursor, error)
	// SaveCursor stores the cursor, which it does not keep, and in time gives
	// back the storage of what is settled. Without sync, a crash may bring an
	// older cursor back, which costs duplicates. With it, Size has fallen on return.
	// The cursor must settle all that was saved before: nothing is ever unsettled.
	SaveCursor(c *Cursor, sync bool) error
	// Size is the storage in use, in bytes.
	Size() int64
	// Limit tells the log that its Size should stay under about this many
	// bytes, so that it gives storage back in small enough steps. 0 is no limit.
	Limit(bytes int64)
	// Remove deletes and closes the log, or returns ErrNotEmpty.
	Remove() error
	Close() error
}

// Commit is an append in progress.
type Commit interface {
	// Wait returns the place of the first item once all the blocks are
	// durable. After an error they may or may not be in the log.
	Wait() (Mark, error)
}

// Stored is a block at its place in a log.
type Stored struct {
	At Mark
	*Block
}

// End is the place after the block's last item.
func (s Stored) End() Mark { return s.At.Add(s.Amount) }

// Store is a small keyed store, for registrations and the like. A key is any
// text of up to 512 bytes; by custom it starts with its owner, as in "endpoint/ID".
type Store interface {
	// Get returns nil for a key that is absent.
	Get(key string) ([]byte, error)
	// Update replaces a key's value, atomically and durably, with what change
	// makes of it. nil stands for absent on both sides. change may run more than
	// once. Concurrent updates share a sync. On return, this node's watchers
	// have seen the result.
	Update(key string, change func(old []byte) ([]byte, error)) error
	// WatchKeys calls see for each key that has the prefix, returns, and goes
	// on calling it, one call at a time, for each change made by any node (with
	// nil for a deletion) until stop is called. see may not call Update.
	WatchKeys(prefix string, see func(key string, value []byte)) (stop func(), err error)
}

// Put sets a key, or with nil deletes it.
func Put(s Store, key string, value []byte) error {
	return s.Update(key, func([]byte) ([]byte, error) { return value, nil })
}

// Leases gives each job that only one node may do to one node, and carries
// calls to it. The lease on a log has the log's name, up to any slash.
type Leases interface {
	// Compete offers this node for a job until release is called. Each time
	// the node gains the lease, start runs, and its Holder is closed when the
	// lease is lost or released. A lone node starts before Compete returns.
	Compete(name string, start func() (Holder, error)) (release func(), err error)
	// Call has the job's holder, on whichever node, serve a request. An error
	// of type *fault.Error arrives as one.
	Call(ctx context.Context, name string, request []byte) ([]byte, error)
	// Node is this node's name, or "" if it is alone.
	Node() string
}

// Holder does a job while its node holds the lease.
type Holder interface {
	Serve(ctx context.Context, request []byte) ([]byte, error)
	Close()
}
