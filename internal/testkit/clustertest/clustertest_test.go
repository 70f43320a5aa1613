package clustertest

import (
	"testing"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestConformanceOnOneServer(t *testing.T) {
	server := Start(t)
	queuetest.Run(t, func(t *testing.T) func() queue.Backend {
		c := server.NewCluster()
		return func() queue.Backend { return c.Open(t) }
	})
}
