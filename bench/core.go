package main

// The loads that other scenarios vary.
var (
	bulkLoad   = load{conns: 8, requests: 6000, perRequest: 500, eventSize: 350}
	singleLoad = load{conns: 64, requests: 150000, perRequest: 1, eventSize: 350}
	wideLoad   = load{conns: 64, requests: 20000, perRequest: 1, eventSize: 1000, sinks: 100}
)

// The core group is the work that every shipper can do.
func init() {
	backlog := bulkLoad
	backlog.outage = true
	core := func(name, about string, l load) {
		register(scenario{name: name, group: "core", about: about, peers: true, run: l.run})
	}
	core("bulk", "350 B events, 500 a request", bulkLoad)
	core("single", "one event a request, on 64 connections", singleLoad)
	core("large", "8 KB events, 10 a request", load{conns: 16, requests: 6000, perRequest: 10, eventSize: 8000})
	core("fanout", "every event to 10 subscribers",
		load{conns: 64, requests: 20000, perRequest: 10, eventSize: 350, sinks: 10})
	core("wide", "1 KB events, one a request, to 100 subscribers", wideLoad)
	core("backlog", "fill while the destination is down, restart, drain", backlog)
	core("crash", "five SIGKILLs under load", load{conns: 16, requests: 20000, perRequest: 20, eventSize: 350, kills: 5})
}
