package disk_test

import (
	"testing"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func TestConformance(t *testing.T) {
	queuetest.Run(t, func(t *testing.T) func() queue.Backend {
		dir := t.TempDir()
		return func() queue.Backend {
			b, err := disk.Open(disk.Options{Dir: dir})
			if err != nil {
				t.Fatal(err)
			}
			return b
		}
	})
}
