package fault

import "errors"

// The classes of codes, by what a publisher should do. Packages client and hub export them.
var (
	ErrInvalid     = errors.New("the event is invalid or too large")
	ErrNoQueue     = errors.New("there is no such queue")
	ErrDenied      = errors.New("access is denied")
	ErrFull        = errors.New("the queue is full")
	ErrUnavailable = errors.New("the hub is unavailable")
)

var classes = map[Code]error{
	Invalid: ErrInvalid, TooLarge: ErrInvalid, Encoding: ErrInvalid,
	NotFound:     ErrNoQueue,
	Unauthorized: ErrDenied, Forbidden: ErrDenied,
	QueueFull:   ErrFull,
	Unavailable: ErrUnavailable, Overloaded: ErrUnavailable, Timeout: ErrUnavailable, Internal: ErrUnavailable,
}

// Is lets errors.Is match the error's class.
func (e *Error) Is(target error) bool { return target != nil && classes[e.Code] == target }
