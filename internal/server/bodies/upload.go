package bodies

import (
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// upload is a body on its way from the client. It moves the connection's deadline on as the body arrives.
type upload struct {
	body    io.Reader
	control *http.ResponseController
	began   time.Time

	read     int64
	credited int64 // how much of what was read has earned the client more time

	stallsAt atomic.Pointer[time.Time] // nil while the upload waits for memory
	cutOff   atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	// This check follows each move of the deadline, which may have undone a cut-off's.
	if u.cutOff.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	n, err := u.body.Read(p)
	u.read += int64(n)
	if err == nil && u.read-u.credited >= minRate {
		u.credited = u.read
		u.restartClock()
		// A fast start buys no long silence, during which the body would keep its memory.
		left := min(timeFor(u.read)-time.Since(u.began), ReadTimeout)
		u.setDeadline(time.Now().Add(left))
	}
	return n, err
}

func (u *upload) restartClock() { u.stallsAt.Store(new(time.Now().Add(stalledAfter))) }

// cutOffIfStalled is called by other requests' goroutines. It makes the upload's Read fail.
func (u *upload) cutOffIfStalled(now time.Time) {
	stallsAt := u.stallsAt.Load()
	if stallsAt != nil && now.After(*stallsAt) {
		u.cutOff.Store(true)
		u.setDeadline(now)
	}
}

func (u *upload) setDeadline(at time.Time) {
	_ = u.control.SetReadDeadline(at) // A connection without deadlines has none to move.
}
