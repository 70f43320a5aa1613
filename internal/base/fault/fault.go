// Package fault holds the errors that a caller can act on. One keeps its
// meaning on the way through HTTP and between nodes.
package fault

import (
	"errors"
	"fmt"
)

// Code classifies an error.
type Code string

// The codes, as users see them in replies.
const (
	Invalid      Code = "invalid"
	Unauthorized Code = "unauthorized"
	Forbidden    Code = "forbidden"
	NotFound     Code = "not_found"
	Method       Code = "method_not_allowed"
	Timeout      Code = "timeout"
	Conflict     Code = "conflict"
	TooLarge     Code = "too_large"
	Encoding     Code = "unsupported_encoding"
	QueueFull    Code = "queue_full"
	Overloaded   Code = "overloaded"
	Unavailable  Code = "unavailable"
	Internal     Code = "internal"
)

// Error says what is wrong and, where it can, what to do.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// New returns an *Error with a formatted message.
func New(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// From returns err's whole message with the code of the first *Error in its chain, or Internal.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return &Error{e.Code, err.Error()}
	}
	return &Error{Internal, err.Error()}
}

// Is reports whether err has the code.
func Is(err error, code Code) bool { return err != nil && From(err).Code == code }
