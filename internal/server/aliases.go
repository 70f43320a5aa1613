package server

import "github.com/bulkhub/bulkhub/internal/server/auth"

// These are defined in package auth.
const (
	LinkPass    = auth.LinkPass
	PagePass    = auth.PagePass
	SessionPass = auth.SessionPass
)

// CrossSite is defined in package auth.
var CrossSite = auth.CrossSite
