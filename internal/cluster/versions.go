package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Older servers can ignore the condition on a write, and any server may become a
// stream's leader. So a node learns the version of the server that it is connected
// to, of each stream's leader, and of every server that answers a regular ping.
const (
	oldestServer = "2.11.8"

	// pingSubject is answered by every server, to any account.
	pingSubject = "$SYS.REQ.ACCOUNT.PING.STATZ"
	// pingHeartbeats is the number of heartbeats between two pings.
	pingHeartbeats = 4
	// versionExpiry is how long a server that has gone silent still counts.
	versionExpiry = 3 * pingHeartbeats * heartbeatEvery
	// metaServerVersion is the key under which a stream's leader adds its version to the metadata.
	metaServerVersion = "_nats.ver"
)

// serverVersions is what a node has learnt of the NATS servers.
type serverVersions struct {
	changed signal

	mu     sync.Mutex
	known  map[string]bool      // by server name
	tooOld map[string]oldServer // likewise
}

type oldServer struct {
	version string
	seen    time.Time
}

func parseVersion(text string) []int {
	parts := make([]int, 3)
	_, _ = fmt.Sscanf(text, "%d.%d.%d", &parts[0], &parts[1], &parts[2]) // What cannot be read counts as 0.
	return parts
}

func (v *serverVersions) record(server, version string) {
	if server == "" || version == "" {
		return
	}
	defer v.changed.fire()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.known == nil {
		v.known, v.tooOld = map[string]bool{}, map[string]oldServer{}
	}
	v.known[server] = true
	delete(v.tooOld, server)
	if slices.Compare(parseVersion(version), parseVersion(oldestServer)) < 0 {
		v.tooOld[server] = oldServer{version: version, seen: time.Now()}
	}
}

func (v *serverVersions) recordConnected(nc *nats.Conn) {
	v.record(nc.ConnectedServerName(), nc.ConnectedServerVersion())
}

func (v *serverVersions) recordLeader(info *jetstream.StreamInfo) {
	if info.Cluster != nil {
		v.record(info.Cluster.Leader, info.Config.Metadata[metaServerVersion])
	}
}

func (v *serverVersions) knowsAll(servers []string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return !slices.ContainsFunc(servers, func(server string) bool { return !v.known[server] })
}

// check returns an error that names a running server that is too old, if there is one.
func (v *serverVersions) check() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.tooOld, func(_ string, old oldServer) bool { return time.Since(old.seen) > versionExpiry })
	if len(v.tooOld) == 0 {
		return nil
	}
	name := slices.Min(slices.Collect(maps.Keys(v.tooOld)))
	return fault.New(fault.Unavailable, "the NATS server %s is release %s, which can lose acknowledged events; "+
		"upgrade every server to %s or later", name, v.tooOld[name].version, oldestServer)
}

// checkServers refuses to start beside a server that is known to be too old.
func (b *Backend) checkServers() error {
	c := b.connection
	c.versions.recordConnected(c.nc)
	if err := c.versions.check(); err != nil {
		return permanentError{err}
	}
	return nil
}

// watchServers checks the servers that hold the streams, and pings all servers from then on.
func (b *Backend) watchServers() error {
	c := b.connection
	replicas := b.replicaServers()
	replies, err := c.nc.Subscribe(c.nc.NewInbox(), func(m *nats.Msg) { c.recordPingReply(m, replicas) })
	if err != nil {
		return err
	}
	c.ping(replies.Subject)
	// A server that is down, or that this user may not ping, is checked when it answers or becomes a leader.
	c.versions.changed.until(c.ctx, attemptTimeout/2, func() bool { return c.versions.knowsAll(replicas) })
	if err := b.checkServers(); err != nil {
		return err
	}
	c.workers.Go(func() {
		complain := rate.Sometimes{Interval: 10 * time.Second}
		for sleep(c.ctx, pingHeartbeats*c.heartbeatEvery) {
			c.ping(replies.Subject)
			if err := c.versions.check(); err != nil {
				complain.Do(func() { c.Logger.Error("this node refuses events", "error", err) })
			}
		}
	})
	return nil
}

// replicaServers names the servers that held a replica of either stream when it was opened.
func (b *Backend) replicaServers() (names []string) {
	for _, s := range b.streams() {
		group := s.opened.Cluster
		if group == nil || group.Leader == "" {
			continue
		}
		names = append(names, group.Leader)
		for _, peer := range group.Replicas {
			names = append(names, peer.Name)
		}
	}
	return names
}

func (c *connection) ping(inbox string) {
	c.versions.recordConnected(c.nc)
	// Without include_unused, a server to which the account has no connection keeps silent.
	_ = c.nc.PublishRequest(pingSubject, inbox, []byte(`{"include_unused":true}`)) // The next ping tries again.
}

// recordPingReply leaves out servers of other NATS clusters, unless they hold a replica.
func (c *connection) recordPingReply(m *nats.Msg, replicas []string) {
	var reply struct {
		Server struct {
			Name, Cluster string
			Version       string `json:"ver"`
		}
	}
	if json.Unmarshal(m.Data, &reply) != nil {
		return
	}
	server := reply.Server
	if server.Cluster == c.nc.ConnectedClusterName() || slices.Contains(replicas, server.Name) {
		c.versions.record(server.Name, server.Version)
	}
}
