package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// In this group the rate is the command's, while CPU and memory are hubd's over the whole trial.
func init() {
	commands := []struct {
		name, about string
		run         func(*trial, load) error
	}{
		{"publish", "hubctl publish of a file, until all has arrived", ctlPublish},
		{"export", "hubctl export to a file", ctlExport},
		{"clear", "hubctl clear", ctlClear},
		{"replay", "hubctl dead replay --all, until all has arrived", ctlReplay},
	}
	for _, shape := range shapes {
		for _, command := range commands {
			register(scenario{
				name: command.name + "-" + shape.name, group: "hubctl", about: command.about,
				run: func(t *trial) error { return command.run(t, shape.load) },
			})
		}
	}
}

func ctlPublish(t *trial, l load) error {
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(t.dir, "events.json"))
	if err != nil {
		return err
	}
	defer file.Close()
	bodies := p.bodies(rand.New(rand.NewPCG(t.seed, 0)))
	for n := range p.requests {
		if _, err := file.Write(bodies[n%len(bodies)].number(n * p.perRequest)); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil { // or hubd's syncs would wait for it
		return err
	}
	began := time.Now()
	if _, err := timeCommand(t, t.ctlCommand("publish", "q0", file.Name())); err != nil {
		return err
	}
	t.finish(began)
	return nil
}

func ctlExport(t *trial, l load) error {
	events, err := fillStopped(t, l)
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(t.dir, "export.json"))
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := t.ctlCommand("export", "q0")
	cmd.Stdout = file
	took, err := timeCommand(t, cmd)
	if err != nil {
		return err
	}
	t.record(events, took)
	exported, err := os.ReadFile(file.Name())
	t.sink.record(0, exported)
	got := t.sink.tally()
	t.result.Lost, t.result.Dupes = events-got.unique, got.dupes
	return err
}

func ctlClear(t *trial, l load) error {
	events, err := fillStopped(t, l)
	if err != nil {
		return err
	}
	took, err := timeCommand(t, t.ctlCommand("clear", "q0"))
	if err != nil {
		return err
	}
	if err := t.wantCount("q0", 0); err != nil {
		return err
	}
	t.record(events, took)
	return nil
}

func ctlReplay(t *trial, l load) error {
	l.queue = elasticsearch
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	t.sink.reject.Store(true)
	if err := p.run(); err != nil {
		return err
	}
	if _, err := t.ctl("drain", "q0", "--timeout", "2m"); err != nil {
		return fmt.Errorf("waiting for the events to become dead letters: %w", err)
	}
	t.figure("rejecting", float64(p.events())/time.Since(p.began).Seconds(), "events/s")
	t.sink.reject.Store(false)
	began := time.Now()
	if _, err := timeCommand(t, t.ctlCommand("dead", "replay", "q0", "--all")); err != nil {
		return err
	}
	t.finish(began)
	return nil
}

// fillStopped publishes a load to a stopped queue, and returns the number of events.
func fillStopped(t *trial, l load) (int, error) {
	p, err := l.begin(t)
	if err != nil {
		return 0, err
	}
	if _, err := t.ctl("stop", "q0"); err != nil {
		return 0, err
	}
	if err := p.run(); err != nil {
		return 0, err
	}
	return p.events(), t.wantCount("q0", p.events())
}

// timeCommand completes cmd, and adds its time and its own CPU to the row.
func timeCommand(t *trial, cmd *exec.Cmd) (time.Duration, error) {
	began := time.Now()
	p, err := complete(cmd)
	if err != nil {
		return 0, err
	}
	took := time.Since(began)
	t.figure("command", millis(took), "ms")
	t.figure("its CPU", millis(p.Usage().CPU), "ms")
	return took, nil
}
