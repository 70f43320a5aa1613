package main

// shapes are the awkward kinds of event, on which each format and command is timed.
var shapes = []struct {
	name string
	load load
}{
	{"50b", load{conns: 8, requests: 2000, perRequest: 2000, eventSize: 50, generate: appendTinyEvent}},
	{"1mb", load{conns: 8, requests: 300, perRequest: 1, eventSize: 1e6}},
	{"pretty", load{conns: 8, requests: 1500, perRequest: 500, eventSize: 350, generate: appendPrettyEvent}},
}

func init() {
	features := []struct {
		name, about, queue string
		gzip               bool
	}{
		{name: "ndjson", about: "the standard queue", queue: ndjson},
		{name: "jsonarray", about: "format jsonarray", queue: "format: jsonarray, max_items: 5000"},
		{
			name: "custom", about: "format custom, an item for each line or else each request",
			queue: "format: custom, max_items: 5000",
		},
		{name: "gzip-in", about: "compressed requests", queue: ndjson, gzip: true},
		{name: "gzip-out", about: "compressed deliveries", queue: ndjson + ", compression: gzip"},
		{
			name: "sigv4", about: "signed deliveries",
			queue: ndjson + `, aws_sigv4: "aws:amz:us-east-1:es", username: bench, password: bench`,
		},
		{name: "key", about: "4 subqueues chosen by a field", queue: ndjson + ", key: host, concurrency: 4"},
	}
	for _, shape := range shapes {
		for _, feature := range features {
			l := shape.load
			l.queue, l.gzip = feature.queue, feature.gzip
			sc := scenario{name: feature.name + "-" + shape.name, group: "formats", about: feature.about}
			switch {
			case feature.name == "custom" && shape.name == "pretty":
				// No split keeps these whole, and at one a request the work is not the base's.
				l.conns, l.requests, l.perRequest = singleLoad.conns, singleLoad.requests/2, 1
			case feature.name == "custom":
				l.path = "/queues/q0?split=lines"
				fallthrough
			case feature.name != "ndjson":
				sc.base = "ndjson-" + shape.name
			}
			sc.run = l.run
			register(sc)
		}
	}
}
