package engine

// CapacityIsFree reports whether a publisher could check the queue's max_size now.
func (q *Queue) CapacityIsFree() bool {
	free := q.capacityMu.TryLock()
	if free {
		q.capacityMu.Unlock()
	}
	return free
}
