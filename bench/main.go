// Bench measures hubd from outside, and other shippers on the same work in the same run.
// It is both the publisher and the destination, and talks to loopback only.
//
//	go run ./bench -list
//	go run ./bench -only core -fluent-bit BIN -vlagent BIN -svg chart.svg
//
// To add a scenario, call register from an init function in a file of its own. Most are a load
// with a configuration and a path; the rest use a trial's sink, daemon and figures directly.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// options are the settings of a whole run.
type options struct {
	hubd, hubctl, fluentBit, vlagent, openSearch string
	only, svg                                    string
	scale                                        float64
	seed                                         uint64
	rounds                                       int
	json, list, direct                           bool
}

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (*options, error) {
	o := &options{}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.StringVar(&o.hubd, "hubd", "", "hubd binary (default: built from this checkout)")
	flags.StringVar(&o.hubctl, "hubctl", "", "hubctl binary (default: beside hubd)")
	flags.StringVar(&o.fluentBit, "fluent-bit", "", "fluent-bit binary to compare with")
	flags.StringVar(&o.vlagent, "vlagent", "", "vlagent binary to compare with")
	flags.StringVar(
		&o.openSearch,
		"opensearch",
		os.Getenv("BULKHUB_OPENSEARCH_HOME"),
		"conda environment that holds opensearch",
	)
	flags.StringVar(&o.only, "only", "", "scenarios or groups, comma-separated; * is a wildcard")
	flags.StringVar(&o.svg, "svg", "", "also draw the rates in this file")
	flags.Float64Var(&o.scale, "scale", 1, "multiplies every scenario's work")
	flags.Uint64Var(&o.seed, "seed", 1, "seed of the generated events")
	flags.IntVar(&o.rounds, "rounds", 3, "runs of each program, interleaved; the median is shown")
	flags.BoolVar(&o.json, "json", false, "print a JSON object for each row")
	flags.BoolVar(&o.list, "list", false, "list the scenarios")
	flags.BoolVar(&o.direct, "direct", false, "add the ceiling: the publisher straight to the destination")
	_ = flags.Parse(args)
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected %q: name scenarios with -only", flags.Arg(0))
	case o.scale <= 0 || o.rounds < 1:
		return nil, errors.New("-scale and -rounds must be above zero")
	}
	return o, nil
}

func run(args []string, out, progress io.Writer) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	if o.list {
		return writeList(out)
	}
	chosen, err := choose(o.only)
	if err != nil {
		return err
	}
	if err := o.findBinaries(); err != nil {
		return err
	}

	var rows []result
	for i, sc := range chosen {
		fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(chosen), sc.name)
		fresh := sc.compare(o)
		setRatio(sc, fresh, rows)
		rows = append(rows, fresh...)
		if o.json {
			if err := writeJSON(out, fresh); err != nil {
				return err
			}
		}
	}
	return o.conclude(out, rows)
}

// findBinaries builds hubd and hubctl, unless they are named.
func (o *options) findBinaries() error {
	if o.hubd == "" {
		dir, err := proc.Binaries()
		if err != nil {
			return err
		}
		o.hubd = filepath.Join(dir, "hubd")
	}
	if o.hubctl == "" {
		// Join would turn ./hubctl into a name to look up in PATH.
		dir, _ := filepath.Split(o.hubd)
		o.hubctl = dir + "hubctl"
	}
	return nil
}

// conclude writes the table and the chart, and fails if hubd did.
func (o *options) conclude(out io.Writer, rows []result) error {
	if !o.json {
		if err := writeTable(out, rows); err != nil {
			return err
		}
	}
	if o.svg != "" {
		if err := os.WriteFile(o.svg, chart(rows), 0o644); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(rows, func(r result) bool { return r.Target == hubd && (r.Error != "" || r.Lost > 0) }) {
		return errors.New("hubd failed a scenario or lost events")
	}
	return nil
}
