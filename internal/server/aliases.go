package server

import (
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
)

// These are defined in package auth.
const (
	LinkPass    = auth.LinkPass
	PagePass    = auth.PagePass
	SessionPass = auth.SessionPass
)

// These are defined in packages auth and bodies.
var (
	CrossSite     = auth.CrossSite
	FromDashboard = auth.FromDashboard
	LimitReply    = bodies.LimitReply
)

// These are defined in package bodies.
type (
	Bodies = bodies.Budget
	Body   = bodies.Body
)
