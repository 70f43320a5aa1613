package main

import (
	"fmt"
	"os"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func init() {
	register(
		scenario{
			name: "cluster-bulk", group: "cluster", base: "bulk",
			about: "bulk on three NATS replicas that sync", run: clustered(bulkLoad),
		},
		scenario{
			name: "cluster-single", group: "cluster", base: "single",
			about: "single on three NATS replicas that sync", run: clustered(singleLoad),
		},
	)
}

// clustered runs a load on one node, with the three servers on the same machine.
func clustered(l load) func(*trial) error {
	return func(t *trial) error {
		servers, err := proc.NewNATS()
		if err != nil {
			return err
		}
		t.cleanup(func() { _ = servers.Close() })
		servers.Storage = "-1" // At a large scale, a backlog could reach a limit.
		if err := servers.Start(); err != nil {
			return err
		}
		l := l
		l.headers = []string{"Authorization: Bearer bench"}
		l.config = func(t *trial) string {
			return fmt.Sprint("auth: {admin_token: bench}\n", servers.Config(), queues(ndjson, t.sink.url(0)))
		}
		if err := l.run(t); err != nil {
			return err
		}
		var seconds float64
		for _, s := range servers.Servers {
			s.Stop(os.Kill)
			seconds += s.Usage().CPU.Seconds()
		}
		t.figure("NATS CPU", seconds/float64(l.sized(t).events())*1e6, "s/million")
		return nil
	}
}
