package engine

import (
	"errors"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// This file deals with queues whose folders an operator has moved to another path.

// removeEmptyPlaces removes the logs that a queue has left in one place, if they hold nothing and
// it is stored in another too. Such logs may have no folder that the operator could move away.
func (e *Engine) removeEmptyPlaces() error {
	logs, err := e.Backend.Logs()
	if err != nil {
		return err
	}
	places := map[string]map[string][]queue.LogOptions{} // by queue, and then by path
	for _, stored := range logs {
		id := QueueOf(stored.Name)
		if places[id] == nil {
			places[id] = map[string][]queue.LogOptions{}
		}
		places[id][stored.Path] = append(places[id][stored.Path], stored)
	}
	for id, byPath := range places {
		if id == "" || len(byPath) == 1 {
			continue
		}
		for _, stored := range byPath {
			if err := e.removeIfAllEmpty(stored); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) removeIfAllEmpty(stored []queue.LogOptions) error {
	var logs []queue.Log
	var errs []error
	for _, o := range stored {
		log, err := e.Backend.OpenLog(o)
		if err != nil {
			errs = append(errs, err)
			break
		}
		logs = append(logs, log)
	}
	end := removeLog
	if errs != nil || slices.ContainsFunc(logs, holdsItems) {
		end = queue.Log.Close
	}
	for _, log := range slices.Backward(logs) {
		errs = append(errs, end(log))
	}
	return errors.Join(errs...)
}

// openMovedLogs adds to a queue's first logs under a path those that are stored there
// already, and that its settings do not call for: surplus subqueues, and side logs.
func (p *Plan) openMovedLogs(q *Queue, logs *newLogs) error {
	names, err := p.logsUnder(logs.path, q.id)
	if err != nil {
		return err
	}
	for _, name := range names {
		for len(logs.subs) < name.subqueue {
			sub, err := openSubqueue(q, len(logs.subs), logs.path)
			if err != nil {
				return err
			}
			logs.subs = append(logs.subs, sub)
		}
		if err := logs.subs[name.subqueue-1].openStored(name); err != nil {
			return err
		}
	}
	return nil
}

// logsUnder returns the logs that a queue has under a path. It looks at each path once, however many queues share it.
func (p *Plan) logsUnder(path, id string) ([]logName, error) {
	lister, ok := p.engine.Backend.(queue.PathLister)
	if !ok || path == "" { // The data folder's logs were opened at the start.
		return nil, nil
	}
	if p.found[path] == nil {
		names, err := lister.LogsUnder(path)
		if err != nil {
			return nil, err
		}
		p.found[path] = map[string][]logName{}
		for _, text := range names {
			name := parseLogName(text)
			p.found[path][name.queue] = append(p.found[path][name.queue], name)
		}
	}
	return p.found[path][id], nil
}
