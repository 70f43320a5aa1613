package e2e

import (
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestADaemonWithNoInodeForItsSocketStillDelivers(t *testing.T) {
	t.Parallel()
	full := newTmpfs(t, "1m,nr_inodes=1") // Its root folder takes the only one.
	sink := testkit.NewSink(t)
	d := testkit.Start(t, "control_socket: "+full.dir+"/hubd.sock\n"+queueConfig(sink.URL, "max_items: 1"))
	d.WaitLog("there is no control socket")
	d.Publish("q", "1")
	sink.WaitLines(1)
	d.Stop()
}
