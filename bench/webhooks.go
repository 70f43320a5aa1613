package main

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

func init() {
	published := func(l load, config func(*trial) string) load {
		l.path = "/publish/in"
		l.config = func(t *trial) string { return "endpoints: [{id: in, type: in, tags: [a, b]}]\n" + config(t) }
		return l
	}
	subscriber := func(t *trial, eventType string) string {
		return queues(ndjson+", subscribe: {type: "+eventType+"}", t.sink.url(0))
	}
	passThrough := published(singleLoad, func(t *trial) string {
		return fmt.Sprintf("subscriptions: [{id: s, type: in, handler: {name: pass-through, config: {callback: %q, concurrency: 8}}}]", t.sink.url(0))
	})
	script := published(load{conns: 8, requests: 1000, perRequest: 100, eventSize: 350}, func(t *trial) string {
		const source = `function(sub_tags, pub_tags, data) { publish("out", pub_tags, {id: data.id, host: data.host, failed: data.status >= 400}) }`
		return subscriber(t, "out") + fmt.Sprintf("subscriptions: [{id: s, type: in, handler: {name: transmogrify, config: {script: %q}}}]", source)
	})
	among := func(others int) load {
		l := published(singleLoad, func(t *trial) string { return subscriber(t, "in") })
		l.setUp = func(t *trial) error { return subscribeOthers(t, min(others, t.scaled(10*others))) } // only a tiny scale has fewer
		return l
	}
	for _, sc := range []scenario{
		{name: "pass-through", base: "single", about: "single, with a request for each event, at concurrency 8", run: passThrough.run},
		{name: "script", about: "a small transmogrify script", run: script.run},
		{name: "among-1", base: "single", about: "single to an endpoint, beside a subscription that does not match", run: among(1).run},
		{name: "among-10000", base: "among-1", about: "the same, beside 10,000", run: among(10000).run},
	} {
		sc.group = "webhooks"
		register(sc)
	}
}

// subscribeOthers registers n subscriptions that have the events' type and one of their tags, and another.
func subscribeOthers(t *trial, n int) error {
	const workers = 32
	began := time.Now()
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			conn := connection{addr: t.daemon.addr}
			defer conn.close()
			p := publisher{addr: conn.addr, load: load{path: "/subscription"}}
			for i := w; i < n && errs[w] == nil; i += workers {
				errs[w] = conn.deliver(p.request(fmt.Appendf(nil,
					`{"type":"in","tags":["a","other-%d"],"handler":{"name":"pass-through","config":{"callback":%q}}}`, i, t.sink.url(0))))
			}
		})
	}
	wg.Wait()
	t.figure("register", millis(time.Since(began)), "ms")
	return errors.Join(errs...)
}
