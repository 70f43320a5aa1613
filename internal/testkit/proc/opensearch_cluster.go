package proc

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
)

// clusterSettings make the nodes notice within seconds that one of them is frozen.
const clusterSettings = `cluster.fault_detection.follower_check.timeout: 4s
cluster.fault_detection.follower_check.retry_count: 2
cluster.fault_detection.leader_check.timeout: 4s
cluster.fault_detection.leader_check.retry_count: 2
node.processors: 1
`

// OpenSearchCluster is the nodes of one cluster on loopback.
type OpenSearchCluster []*OpenSearch

// StartOpenSearchCluster runs a cluster with small heaps, and returns once it takes writes.
func StartOpenSearchCluster(prefix string, size int) (cluster OpenSearchCluster, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, cluster.Close())
		}
	}()
	var names, transports []string
	for i := range size {
		node, err := NewOpenSearch(prefix)
		if err != nil {
			return cluster, err
		}
		node.JavaOptions = "-Xms384m -Xmx384m -XX:TieredStopAtLevel=1"
		cluster = append(cluster, node)
		transport, err := FreeAddr()
		if err != nil {
			return cluster, err
		}
		names, transports = append(names, fmt.Sprint("node", i)), append(transports, transport)
	}

	var starts errgroup.Group
	for i, node := range cluster {
		_, port, _ := net.SplitHostPort(transports[i])
		settings := fmt.Sprintf("%snode.name: %s\ntransport.port: %s\n"+
			"discovery.seed_hosts: [\"%s\"]\ncluster.initial_cluster_manager_nodes: [%s]\n",
			clusterSettings, names[i], port, strings.Join(transports, `", "`), strings.Join(names, ", "))
		starts.Go(func() error {
			if err := node.joinCluster(settings); err != nil {
				return err
			}
			return node.Start()
		})
	}
	return cluster, starts.Wait()
}

// joinCluster puts a cluster's settings in the place of those for a single node.
func (o *OpenSearch) joinCluster(settings string) error {
	file := filepath.Join(o.dir, "config", "opensearch.yml")
	single, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(single)) {
		if !strings.HasPrefix(line, "discovery.") && !strings.HasPrefix(line, "transport.port") {
			settings += line
		}
	}
	return os.WriteFile(file, []byte(settings), 0o600)
}

// Close kills the nodes and removes their data.
func (c OpenSearchCluster) Close() error {
	var errs []error
	for _, node := range c {
		errs = append(errs, node.Close())
	}
	return errors.Join(errs...)
}
