package split

import (
	"context"
	"io"
	"sync"
	"time"
)

const (
	readSize = 64 << 10
	// linger is how long items from a pipe wait for others to fill their chunk.
	linger = 200 * time.Millisecond
)

// feed reads in the background, so that its user can stop waiting for a slow
// pipe and take what has arrived. Its goroutine ends once it has read what was
// asked for, so there is nothing to close.
type feed struct {
	r       io.Reader
	live    bool // stop waiting after linger
	reading bool
	done    chan error
	scratch []byte

	mu      sync.Mutex
	arrived []byte
}

func newFeed(r io.Reader, live bool) *feed {
	return &feed{r: r, live: live, done: make(chan error, 1), scratch: make([]byte, readSize)}
}

// seeks tells a file, which is always worth waiting for, from a pipe.
func seeks(r io.Reader) bool {
	s, ok := r.(io.Seeker)
	if !ok {
		return false
	}
	_, err := s.Seek(0, io.SeekCurrent)
	return err == nil
}

// read appends about want bytes to dst; fewer with an error, or if the input is slow.
func (f *feed) read(ctx context.Context, dst []byte, want int) (_ []byte, slow bool, err error) {
	if !f.reading {
		f.reading = true
		go func() { f.done <- f.fill(want) }()
	}
	var timeout <-chan time.Time
	if f.live {
		timeout = time.After(linger)
	}
	// A pause with nothing new is reported too, as dst may hold items that wait.
	select {
	case err = <-f.done:
		f.reading = false
	case <-timeout:
		slow = true
	case <-ctx.Done():
		return dst, false, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	dst = append(dst, f.arrived...)
	f.arrived = f.arrived[:0]
	return dst, slow, err
}

func (f *feed) fill(want int) error {
	for want > 0 {
		n, err := f.r.Read(f.scratch)
		f.mu.Lock()
		f.arrived = append(f.arrived, f.scratch[:n]...)
		f.mu.Unlock()
		if err != nil {
			return err
		}
		want -= n
	}
	return nil
}
