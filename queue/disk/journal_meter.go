package disk

import "time"

const (
	// The time of a group under meteredSize bytes is the disk's latency, which compression cannot shorten.
	meteredSize = 128 << 10
	// A core compresses about 600 MiB a second, so a disk that takes fastEnough is not worth relieving.
	fastEnough = 250 << 20
	// slowGroups is how many groups in a row must be slower than that.
	slowGroups = 32
)

// diskMeter tells whether the disk is what limits publishers.
// If so, compression pays even for items that leave at once.
//
// It goes by the fastest of the recent groups, not by their average. Busy processors make most syncs
// look slow, and compressing makes the processors busier, so an average would never recover.
type diskMeter struct {
	slowInARow int
}

// isSlow takes the bytes that a group wrote, and the time of its write and sync.
func (m *diskMeter) isSlow(bytes int64, took time.Duration) bool {
	switch {
	case bytes < meteredSize:
	case float64(bytes) >= took.Seconds()*fastEnough:
		m.slowInARow = 0
	default:
		m.slowInARow++
	}
	return m.slowInARow >= slowGroups
}
