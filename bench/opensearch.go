package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func init() {
	register(scenario{
		name: "opensearch", group: "engine", run: realOpenSearch,
		about: "hubd's CPU beside that of a real OpenSearch (needs -opensearch)",
	})
	const fields = `format: elasticsearch, index: "bench-{{host}}-%Y.%m.%d", time_field: at, max_items: 5000`
	largeLoad := load{conns: 16, requests: 6000, perRequest: 10, eventSize: 8000}
	small, large := bulkLoad, largeLoad
	small.queue, large.queue = fields, fields
	largePlain := largeLoad
	largePlain.queue = elasticsearch
	for _, sc := range []scenario{
		{name: "index-field", base: "elasticsearch", about: "a field in index, with time_field", run: small.run},
		{name: "elasticsearch-large", base: "large", about: "large as format elasticsearch", run: largePlain.run},
		{name: "index-field-large", base: "elasticsearch-large", about: "index-field with large events", run: large.run},
	} {
		sc.group = "engine"
		register(sc)
	}
}

func realOpenSearch(t *trial) error {
	if t.openSearch == "" {
		return fmt.Errorf("%w: give -opensearch", errSkip)
	}
	node, err := proc.NewOpenSearch(t.openSearch)
	if err != nil {
		return err
	}
	defer node.Close()
	node.JavaOptions = "-Xms1g -Xmx1g"
	if err := node.Start(); err != nil {
		return err
	}
	// A cold JVM spends much of its time compiling, which would flatter hubd.
	if _, err := fillIndex(t, node.URL+"/warm-up"); err != nil {
		return err
	}
	before := node.Usage().CPU
	p, err := fillIndex(t, node.URL+"/bench")
	if err != nil {
		return err
	}
	if used := (node.Usage().CPU - before).Seconds(); used > 0 {
		t.figure("OpenSearch CPU", used/float64(p.events())*1e6, "s/M")
		t.figure("hubd's against it", 100*t.daemon.cpu.Seconds()/used, "%")
	}
	stored, err := countDocuments(node.URL + "/bench")
	t.result.Lost, t.result.Dupes = max(0, p.events()-stored), max(0, stored-p.events())
	return err
}

// fillIndex sends a load through a new hubd, and records it.
func fillIndex(t *trial, index string) (*publisher, error) {
	l := bulkLoad
	l.requests, l.path = 600, "/queues/q0"
	config := fmt.Sprintf("queues: [{id: q0, url: %q, format: elasticsearch, concurrency: 4}]", index)
	if err := t.startHubd(config); err != nil {
		return nil, err
	}
	p := newPublisher(l.sized(t), t.daemon.addr, t.seed)
	if err := p.run(); err != nil {
		return nil, err
	}
	if _, err := t.ctl("drain", "q0", "--timeout", "10m"); err != nil {
		return nil, err
	}
	t.record(p.events(), time.Since(p.began))
	return p, nil
}

func countDocuments(index string) (int, error) {
	var reply struct{ Count int }
	for _, path := range []string{"/_refresh", "/_count"} {
		resp, err := http.Get(index + path)
		if err != nil {
			return 0, err
		}
		err = json.NewDecoder(resp.Body).Decode(&reply)
		resp.Body.Close()
		if err != nil || resp.StatusCode != http.StatusOK {
			return 0, errors.Join(fmt.Errorf("OpenSearch answered %s with %s", path, resp.Status), err)
		}
	}
	return reply.Count, nil
}
