package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	webhooksToken = "bench-admin-token-0123456789"
	webhooksAuth  = "auth: {admin_token: " + webhooksToken + "}\n"
	webhooksLogin = "Authorization: Bearer " + webhooksToken
)

func init() {
	passThrough := toEndpoint(singleLoad, func(t *trial) string {
		const handler = "{name: pass-through, config: {callback: %q, concurrency: 8}}"
		return fmt.Sprintf("subscriptions: [{id: s, type: in, handler: "+handler+"}]", t.sink.url(0))
	})
	script := toEndpoint(load{conns: 8, requests: 1000, perRequest: 100, eventSize: 350}, func(t *trial) string {
		const source = `function(sub_tags, pub_tags, data) {
			publish("out", pub_tags, {id: data.id, host: data.host, failed: data.status >= 400})
		}`
		const handler = "{name: transmogrify, config: {script: %q}}"
		return subscribingQueue(t, "out") + fmt.Sprintf("subscriptions: [{id: s, type: in, handler: "+handler+"}]", source)
	})
	for _, sc := range []scenario{
		{
			name: "pass-through", base: "single", run: passThrough.run,
			about: "single, with a request for each event, at concurrency 8",
		},
		{name: "script", run: script.run, about: "a small transmogrify script"},
		{
			name: "among-1", base: "single", run: among(1).run,
			about: "single to an endpoint, beside a subscription that does not match",
		},
		{name: "among-10000", base: "among-1", run: among(10000).run, about: "the same, beside 10,000"},
		{
			name: "customers", base: "single", run: customersIntake,
			about: "the rate of publishing to one of 10,000 customers, of whom 1,000 fail and 100 hang",
		},
		{name: "customers-latency", run: customersLatency, about: "1,000 events a second to a healthy one of them"},
	} {
		sc.group = "webhooks"
		register(sc)
	}
}

// toEndpoint sends a load to an endpoint with the type "in".
func toEndpoint(l load, config func(*trial) string) load {
	l.path, l.headers = "/publish/in", []string{webhooksLogin}
	l.config = func(t *trial) string {
		return webhooksAuth + "endpoints: [{id: in, type: in, tags: [a, b]}]\n" + config(t)
	}
	return l
}

func subscribingQueue(t *trial, eventType string) string {
	return queues(ndjson+", subscribe: {type: "+eventType+"}", t.sink.url(0))
}

// among is single beside other subscriptions, which have the events' type and one of their tags, and another.
func among(others int) load {
	l := toEndpoint(singleLoad, func(t *trial) string { return subscribingQueue(t, "in") })
	l.setUp = func(t *trial) error {
		const subscription = `{"type":"in","tags":["a","other-%d"],` +
			`"handler":{"name":"pass-through","config":{"callback":%q}}}`
		return t.timed("register", func() error {
			return postEach(t, unlessTiny(t, others), func(n int) (path, body string) {
				return "/subscription", fmt.Sprintf(subscription, n, t.sink.url(0))
			})
		})
	}
	return l
}

// unlessTiny returns n, or less at a scale under a tenth.
func unlessTiny(t *trial, n int) int { return min(n, t.scaled(10*n)) }

// postEach makes n requests with the admin token, over several connections.
func postEach(t *trial, n int, request func(n int) (path, body string)) error {
	const workers = 32
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			conn := connection{addr: t.daemon.addr}
			defer conn.close()
			for i := w; i < n && errs[w] == nil; i += workers {
				path, body := request(i)
				p := publisher{addr: conn.addr, load: load{path: path, headers: []string{webhooksLogin}}}
				errs[w] = conn.deliver(p.request([]byte(body)))
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func customerPath(n int) string { return fmt.Sprint("/publish?type=order.paid&tags=customer-", n) }

// toCustomer sends a load to customer 0, whose callback is the sink.
func toCustomer(l load) load {
	l.path, l.headers = customerPath(0), []string{webhooksLogin}
	l.config = func(*trial) string { return webhooksAuth }
	l.setUp = startCustomers
	return l
}

// startCustomers registers the customers with signed callbacks, and returns once each of the others was sent an event.
func startCustomers(t *trial) error {
	customers, failing, hanging := unlessTiny(t, 10_000), unlessTiny(t, 1000), unlessTiny(t, 100)
	called := make([]atomic.Bool, customers+1)
	var reached atomic.Int64
	t.sink.mux.HandleFunc("POST /customer/{n}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		n, _ := strconv.Atoi(r.PathValue("n")) // Only the callbacks below are called.
		if !called[n].Swap(true) {
			reached.Add(1)
		}
		if n <= hanging {
			<-r.Context().Done()
		} else if n <= hanging+failing {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	err := t.timed("register", func() error {
		return postEach(t, customers, func(n int) (path, body string) {
			callback := t.sink.url(0)
			if n > 0 {
				callback.Path = fmt.Sprint("/customer/", n)
			}
			return "/subscription", fmt.Sprintf(`{"type":"order.*","tags":["customer-%d"],"handler":{"name":"pass-through",`+
				`"config":{"callback":%q,"sign_secret":"whsec_%032d"}}}`, n, callback, n)
		})
	})
	if err != nil {
		return err
	}
	return t.timed("one event each", func() error {
		err := postEach(t, customers-1, func(n int) (path, body string) { return customerPath(n + 1), `{"first":true}` })
		if err != nil {
			return err
		}
		return t.daemon.Await(func() bool { return reached.Load() == int64(customers-1) })
	})
}

// customersIntake has the rate of publishing as its own. Delivery is slower, at one request for each event, in order.
func customersIntake(t *trial) error {
	p, err := toCustomer(singleLoad).begin(t)
	if err != nil {
		return err
	}
	if err := p.run(); err != nil {
		return err
	}
	publishing := time.Since(p.began)
	t.finish(p.began)
	t.figure("delivered", t.result.Rate, "/s")
	t.result.Rate = float64(p.events()) / publishing.Seconds()
	t.result.AckP99 = millis(quantile(p.took, 0.99))
	return nil
}

func customersLatency(t *trial) error { return measureLatency(t, toCustomer(latencyLoad)) }

// latencyLoad has so many connections that a stall shows in the events that it delays, rather than pausing the load.
var latencyLoad = load{conns: 64, requests: 10000, perRequest: 1, eventSize: 350, pace: time.Millisecond}

// measureLatency times each event of a load from its publishing to its arrival.
func measureLatency(t *trial, l load) error {
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	arrivals := t.sink.keepArrivals()
	if err := p.measure(t); err != nil || t.result.Lost > 0 {
		return err
	}
	delays := make([]time.Duration, len(arrivals))
	for n, arrived := range arrivals {
		delays[n] = arrived.Sub(p.sent[n])
	}
	t.figure("p50", millis(quantile(delays, 0.5)), "ms")
	t.figure("p99", millis(quantile(delays, 0.99)), "ms")
	t.figure("max", millis(quantile(delays, 1)), "ms")
	return nil
}
