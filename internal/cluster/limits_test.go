package cluster

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// accountWith gives anonymous clients an account that has the given JetStream limits.
func accountWith(limits string) string {
	return "accounts {A {users: [{user: a, password: a}], jetstream {" + limits + "}}}\nno_auth_user: a\n"
}

func TestStreamsFitTheLimitsOfNATS(t *testing.T) {
	t.Parallel()
	const smallDisk = "jetstream {max_file_store: 40MB}\n"
	cases := map[string]struct {
		settings    string
		least, most int64 // of the log stream's max_bytes
	}{
		"max_bytes_required":       {accountWith("max_file: 100MB, max_bytes_required: true"), 80 << 20, 90 << 20},
		"that, and no max_file":    {smallDisk + accountWith("max_bytes_required: true"), 24 << 20, 36 << 20},
		"a limit for each stream":  {accountWith("max_file: 1GB, disk_max_stream_bytes: 8MB"), 8 << 20, 8 << 20},
		"no limit":                 {smallDisk, 24 << 20, 36 << 20},
		"a short duplicate_window": {"jetstream {limits {duplicate_window: \"10s\"}}", 1, allStorage},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			c := newSingleServerCluster(t, test.settings)
			a := c.node()
			if got := a.data.usage.limit(); got < test.least || got > test.most {
				t.Errorf("max_bytes is %d, want %d to %d", got, test.least, test.most)
			}
			queuetest.Append(t, c.log(a, "q"), "fits")
			c.wantWaiting(c.log(c.node(), "q"), "fits")
		})
	}
}

func TestLimitsThatCannotBeMetAreNamed(t *testing.T) {
	t.Parallel()
	for want, settings := range map[string]string{
		"max_streams":    accountWith("max_streams: 1"),
		"max_file":       accountWith("max_file: 10KB"),
		"max_file_store": "jetstream {max_file_store: 10KB}\n" + accountWith("max_bytes_required: true"),
	} {
		t.Run(want, func(t *testing.T) { newSingleServerCluster(t, settings).wantRefusal(want) })
	}
}

func TestReplicatedStreamFitsDisksSmallerThanTheAccount(t *testing.T) {
	t.Parallel()
	servers := newServers(t)
	servers.Storage = "3000TB"
	c := newCluster(t)
	c.must(servers.Start())
	c.options.URLs = servers.URLs()
	log := c.log(c.node(), "q")
	queuetest.Append(t, log, "fits")
	if !strings.Contains(c.logs.String(), "max_file_store") {
		t.Error("the log does not say why the stream is smaller")
	}
}

// NATS gives an account no limit by default. If a backlog then filled the server, no node could start and drain it.
func TestABacklogLeavesRoomOnAServerWhoseAccountHasNoLimit(t *testing.T) {
	t.Parallel()
	c := newSingleServerCluster(t, "jetstream {max_file_store: 2MB}\n")
	a := c.open()
	c.fill(c.log(a, "q"))
	c.must(a.Close())

	b := c.node()
	queuetest.Append(t, c.log(b, "q/dead"), queuetest.Noise(1, 32<<10))
	c.must(queue.Put(b, "registration", []byte(queuetest.Noise(2, 32<<10))))
}

// A reservation would leave other streams no room. And NATS 2.11, which by default sets its limit by the disk's
// free space at each start, does not restore a stream whose reservation no longer fits beside its own backlog.
func TestAnAccountWithNoLimitHasNothingReserved(t *testing.T) {
	t.Parallel()
	c := newSingleServerCluster(t, "jetstream {max_file_store: 40MB}\n")
	a := c.node()
	limit := a.data.usage.limit()
	wantRoom := func() {
		t.Helper()
		_, err := a.data.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other", MaxBytes: 39 << 20})
		c.must(err)
		c.must(a.data.js.DeleteStream(t.Context(), "other"))
	}
	wantRoom()

	// This is what a node leaves if it dies just after it has made the stream.
	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = limit / int64(logShare) * 100 })
	if got := c.node().data.usage.limit(); got != limit {
		t.Errorf("the next node has a limit of %d, want %d", got, limit)
	}
	wantRoom()

	c.editStream(a.data, func(config *jetstream.StreamConfig) { config.MaxBytes = 5 << 20 })
	if got := c.node().data.usage.limit(); got != 5<<20 {
		t.Errorf("the limit is %d, and not the max_bytes that an operator set", got)
	}
}
