package engine

import (
	"errors"
	"iter"

	"github.com/bulkhub/bulkhub/queue"
)

// Most queues never have a dead letter. So where no other node and no disk that is mounted later
// can bring any, a queue's log of dead letters is kept open only once it has been written to.

// firstDeadLog returns the log of dead letters for a queue that is new under a path.
func (q *Queue) firstDeadLog(path string) (queue.Log, error) {
	log, err := q.engine.Backend.OpenLog(deadLogOptions(q.id, path))
	if err != nil {
		return nil, err
	}
	if q.engine.shared != nil || path != "" || log.End().Items > 0 {
		return log, nil
	}
	return unopenedLog{}, log.Close()
}

func deadLogOptions(id, path string) queue.LogOptions {
	return queue.LogOptions{Name: id + "/" + deadSuffix, Path: path}
}

// deadLog returns the dead letters, to be read or settled. It is nil until the queue has its first logs.
func (q *Queue) deadLog() queue.Log {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.dead
}

// openDeadLog returns the dead letters, to be appended to.
func (q *Queue) openDeadLog() (queue.Log, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dead != (unopenedLog{}) {
		return q.dead, nil
	}
	log, err := q.engine.Backend.OpenLog(deadLogOptions(q.id, q.path))
	if err != nil {
		return nil, err
	}
	log.Limit(q.storage.logLimit())
	q.dead = log
	return log, nil
}

// unopenedLog stands in for a log that has never held anything. It is a queue.Log, and the queue.Commit of its appends.
type unopenedLog struct{}

func (l unopenedLog) Append([]*queue.Block) queue.Commit { return l }

func (unopenedLog) Wait() (queue.Mark, error) { return queue.Mark{}, errors.New("the log is not open") }

func (unopenedLog) Scan(uint64) iter.Seq2[queue.Stored, error] {
	return func(func(queue.Stored, error) bool) {}
}

func (unopenedLog) End() queue.Mark                      { return queue.Mark{} }
func (unopenedLog) Watch(func([]queue.Stored))           {}
func (unopenedLog) Cursor() (*queue.Cursor, error)       { return new(queue.Cursor), nil }
func (unopenedLog) SaveCursor(*queue.Cursor, bool) error { return nil }
func (unopenedLog) Size() int64                          { return 0 }
func (unopenedLog) Limit(int64)                          {}
func (unopenedLog) Remove() error                        { return nil }
func (unopenedLog) Close() error                         { return nil }
