package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// scenario is one named measurement.
type scenario struct {
	name, group, about string

	peers    bool   // other programs can do the same work
	base     string // otherwise, the scenario whose rate this one's is a ratio of
	optional bool   // too heavy to run unless it is named
	run      func(*trial) error
}

var scenarios []scenario

func register(more ...scenario) { scenarios = append(scenarios, more...) }

// errSkip, wrapped, is how a scenario says that it cannot run here.
var errSkip = errors.New("skipped")

// choose returns the scenarios that only names, or the default set. Each comes after its base,
// which is added if need be.
func choose(only string) ([]scenario, error) {
	var chosen []scenario
	for pattern := range strings.SplitSeq(cmp.Or(only, "core,*"), ",") {
		found := false
		for _, sc := range scenarios {
			if matches, _ := path.Match(
				pattern,
				sc.name,
			); sc.name == pattern ||
				!sc.optional && (matches || sc.group == pattern) {
				chosen, found = include(chosen, sc.name), true
			}
		}
		if !found {
			return nil, fmt.Errorf("no scenario or group is called %q: see -list", pattern)
		}
	}
	return chosen, nil
}

func include(chosen []scenario, name string) []scenario {
	named := func(sc scenario) bool { return sc.name == name }
	if name == "" || slices.ContainsFunc(chosen, named) {
		return chosen
	}
	sc := scenarios[slices.IndexFunc(scenarios, named)]
	return append(include(chosen, sc.base), sc)
}

// compare returns a row for each program, hubd first. Their rounds are interleaved,
// so that a slow spell of the machine falls on all alike.
func (sc scenario) compare(o *options) []result {
	targets := o.targets()
	if !sc.peers {
		targets = targets[:1]
	}
	rounds := make([][]result, len(targets))
	for range o.rounds {
		for i, target := range targets {
			rounds[i] = append(rounds[i], sc.attempt(o, target))
		}
	}
	rows := make([]result, len(targets))
	for i := range rows {
		rows[i] = summarize(rounds[i])
	}
	return rows
}

func (sc scenario) attempt(o *options, target target) result {
	t := &trial{options: o, target: target, result: result{Scenario: sc.name, Target: target.name}}
	switch err := t.perform(sc.run); {
	case errors.Is(err, errSkip):
		t.result.Skipped = err.Error()
	case err != nil:
		t.result.Rate, t.result.Error = 0, strings.Join(strings.Fields(err.Error()), " ")
	}
	return t.result
}
