package main

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

// searchLoad is 10,000,000 events.
var searchLoad = load{conns: 8, requests: 20_000, perRequest: 500, eventSize: 350}

func init() {
	retaining := bulkLoad
	retaining.queue = ndjson + ", retain: 1h"
	register(
		scenario{name: "retain", group: "hubctl", about: "bulk, with retain", base: "bulk", run: retaining.run},
		scenario{
			name: "search", group: "hubctl", optional: true, run: ctlSearch,
			about: "hubctl count --where, --match and --since over 10,000,000 waiting events",
		},
		scenario{name: "remove", group: "hubctl", about: "hubctl remove --where of every other event", run: ctlRemove},
		scenario{name: "resend", group: "hubctl", about: "hubctl resend --all, until all has arrived", run: ctlResend},
	)
}

// ctlSearch has the rate of the search by a condition. The daemon restarts before it, so nothing comes from memory.
func ctlSearch(t *trial) error {
	events, err := fillStopped(t, searchLoad)
	if err != nil {
		return err
	}
	recent, err := arrivalOfLastTenth(t, events)
	if err != nil {
		return err
	}
	t.daemon.stop(os.Interrupt)
	t.daemon.peak = 0
	if err := t.daemon.start(); err != nil {
		return err
	}
	var took time.Duration
	for _, search := range [][2]string{
		{"--since", recent}, {"--match", `"host":"mx7.`}, {"--where", `status >= 500 && host == "mx7.example.org"`},
	} {
		began := time.Now()
		found, err := countSelected(t, search[0], search[1])
		if err != nil {
			return err
		}
		if found == 0 || found > events/2 {
			return fmt.Errorf("%s %s found %d of %d events", search[0], search[1], found, events)
		}
		took = time.Since(began)
		t.figure(search[0], millis(took), "ms")
		t.figure(search[0]+" found", 100*float64(found)/float64(events), "%")
	}
	t.record(events, took)
	return nil
}

// arrivalOfLastTenth returns about when the last tenth of the events began to arrive.
func arrivalOfLastTenth(t *trial, events int) (string, error) {
	filled := time.Now()
	for age := 50 * time.Millisecond; age < time.Hour; age += age / 4 {
		since := filled.Add(-age).UTC().Format(time.RFC3339Nano)
		found, err := countSelected(t, "--since", since)
		if err != nil || found >= events/10 {
			return since, err
		}
	}
	return "", fmt.Errorf("no tenth of the %d events arrived in the last hour", events)
}

func countSelected(t *trial, selection ...string) (int, error) {
	printed, err := t.ctl(append([]string{"count", "q0"}, selection...)...)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(printed)
}

// ctlRemove leaves as many holes as a removal can.
func ctlRemove(t *trial) error {
	events, err := fillStopped(t, bulkLoad)
	if err != nil {
		return err
	}
	staying, err := countSelected(t, "--where", "ok == false")
	if err != nil {
		return err
	}
	took, err := timeCommand(t, t.ctlCommand("remove", "q0", "--where", "ok == true"))
	if err != nil {
		return err
	}
	if err := t.wantCount("q0", staying); err != nil {
		return err
	}
	t.record(events, took)
	return nil
}

func ctlResend(t *trial) error {
	l := bulkLoad
	l.queue = ndjson + ", retain: 1h"
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	if err := p.run(); err != nil {
		return err
	}
	if _, err := t.ctl("drain", "q0"); err != nil {
		return err
	}
	before := t.sink.tally()
	began := time.Now()
	if _, err := timeCommand(t, t.ctlCommand("resend", "q0", "--all")); err != nil {
		return err
	}
	if _, err := t.ctl("drain", "q0"); err != nil {
		return err
	}
	t.record(p.events(), time.Since(began))
	t.result.Lost = p.events() - (t.sink.tally().dupes - before.dupes)
	return nil
}
