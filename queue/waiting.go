package queue

import "iter"

// Waiting returns the amount of a log that is not settled, on any node.
func Waiting(log Log) (Mark, error) {
	c, err := log.Cursor()
	if err != nil {
		return Mark{}, err
	}
	return log.End().Sub(c.Settled()), nil
}

// Items yields the items that were waiting in a log when it was called, from
// item number from on, on any node. It leaves damage to the log's Backlog to count.
func Items(log Log, from uint64) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		c, err := log.Cursor()
		if err == nil {
			err = walk(log, c, from, yield)
		}
		if err != nil {
			yield(Item{}, err)
		}
	}
}

func walk(log Log, c *Cursor, from uint64, yield func(Item, error) bool) error {
	var items []Item
	end := log.End().Items
seek:
	for block, err := range log.Scan(c.Skip(Mark{Items: from}).Items) {
		if err != nil || block.At.Items >= end {
			return err
		}
		if c.Covers(block.At.Items, block.End().Items) {
			from = block.End().Items
			goto seek
		}
		items, _ = block.AppendItems(items[:0])
		for _, it := range items {
			if it.At.Items >= from && !c.Covers(it.At.Items, it.At.Items+1) && !yield(it, nil) {
				return nil
			}
		}
	}
	return nil
}
