package engine

import "github.com/bulkhub/bulkhub/queue"

// AddDeadLetters has items, which have their ids, times and Rejections, stored as dead letters of a queue that has
// never held them. The Transaction fails if that queue is at its max_size.
func (t *Transaction) AddDeadLetters(items []queue.Item, q *Queue) error {
	if err := t.Add(nil, q); err != nil {
		return err
	}
	dead, err := q.openDeadLog()
	if err != nil {
		return err
	}
	t.AddToLog(dead, queue.Encode(items))
	return nil
}

// CountInvalid counts items that AddDeadLetters has stored. Each is both published and rejected.
func (q *Queue) CountInvalid(items uint64) {
	q.count.published.Add(items)
	q.count.rejected.Add(items)
}
