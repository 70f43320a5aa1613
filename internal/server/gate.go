package server

import (
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
)

// Gate admits requests to the routes.
type Gate struct {
	*auth.Gate
	// Refused, if set, is told of each publisher's request that fails, on any listener.
	Refused func(fault.Code)
}

// These are defined in package auth.
const (
	LinkPass    = auth.LinkPass
	PagePass    = auth.PagePass
	SessionPass = auth.SessionPass
)

// These are defined in package auth.
var (
	CrossSite     = auth.CrossSite
	FromDashboard = auth.FromDashboard
	Loopback      = auth.Loopback
)

// These are defined in package bodies.
type (
	Bodies = bodies.Budget
	Body   = bodies.Body
)

// ReadTimeout is defined in package bodies.
const ReadTimeout = bodies.ReadTimeout

// LimitReply is defined in package bodies.
var LimitReply = bodies.LimitReply
