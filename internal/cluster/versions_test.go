package cluster

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// oldServerBinary returns a nats-server of release 2.11.6.
func oldServerBinary(t *testing.T) string {
	return testkit.NeedFile(t, testkit.NeedEnv(t, "BULKHUB_OLD_NATS"))
}

func TestServerVersionsAreCompared(t *testing.T) {
	for version, accepted := range map[string]bool{
		"1.4.1": false, "2.9.25": false, "2.10.29": false, "2.11.0": false, "2.11.7": false, "unknown": false,
		"2.11.8": true, "2.11.17": true, "2.12.1": true, "2.15.0-RC.1": true, "3.0.0": true,
	} {
		var v serverVersions
		v.record("a", version)
		if err := v.check(); (err == nil) != accepted {
			t.Errorf("%s gave %v", version, err)
		}
	}
}

func TestOldServerAloneIsRefused(t *testing.T) {
	t.Parallel()
	binary, c := oldServerBinary(t), newCluster(t)
	c.useSingleServer(binary, "")
	c.wantRefusal("is release 2.11.6")
}

func TestOldServerAmongThreeIsRefused(t *testing.T) {
	t.Parallel()
	old, servers, c := oldServerBinary(t), newServers(t), newCluster(t)
	c.must(servers.Start())
	c.options.URLs = servers.URLs()[:1]
	a := c.node()
	log := c.log(a, "q")
	queuetest.Append(t, log, "before")

	// It joins later. No node is connected to it, and it leads neither stream.
	third := servers.Servers[2]
	replaceThird := func(binary string) {
		third.Stop(os.Interrupt)
		third.Binary = binary
		c.must(servers.Start())
	}
	replaceThird(old)
	const want = "nats3 is release 2.11.6"
	testkit.Eventually(t, "the node to notice", func() bool { return strings.Contains(fmt.Sprint(a.Ready()), want) })
	if _, err := log.Append(queuetest.Blocks("refused")).Wait(); !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("an append gave %v", err)
	}
	c.wantRefusal(want)

	replaceThird(servers.Servers[0].Binary)
	testkit.Eventually(t, "an append after the upgrade", func() bool {
		_, err := log.Append(queuetest.Blocks("after")).Wait()
		return err == nil
	})
	if waiting := queuetest.Waiting(t, log); waiting[0] != "before" || slices.Contains(waiting, "refused") {
		t.Errorf("the log holds %q", waiting)
	}
}
