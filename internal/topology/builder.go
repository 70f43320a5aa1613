package topology

import (
	"errors"
	"fmt"

	"github.com/bulkhub/bulkhub/internal/engine"
)

var errIDTaken = errors.New("a queue in the configuration has this id, and runs in its place")

// builder makes the next Topology, and the change to the Engine's queues that goes with it.
type builder struct {
	old, next *Topology
	file      *File

	change      engine.Change
	compiled    []*Target // these lack their Queue until the change is prepared
	newProblems []*Subscription
}

// buildWhole starts from nothing, and retires the queues that only old has.
func buildWhole(old *Topology, file *File, stored map[recordKey]*Record) (*builder, error) {
	b := &builder{old: old, next: newTopology(file.Config), file: file}
	if err := b.addFile(); err != nil {
		return nil, err
	}
	for key, record := range stored {
		if record.Owner != "" && b.next.InFile(key.id) {
			return nil, errOwnedID(record.Owner, key.id)
		}
		b.setStored(key, record)
	}
	for _, id := range old.targets.Keys() {
		if b.next.Target(id) == nil {
			b.change.Retire = append(b.change.Retire, id)
		}
	}
	return b, nil
}

// errOwnedID refuses a configuration that takes the id of a token's subscription. The two would
// share one backlog, so the events of either could reach the destination of the other.
func errOwnedID(owner, id string) error {
	return fmt.Errorf("queue %s: the token %q has registered a subscription with this id; choose another id, "+
		"or run `hubctl subscription delete %[1]s` while hubd runs without this queue", id, owner)
}

func (b *builder) addFile() error {
	for i := range b.file.Queues {
		spec := &b.file.Queues[i]
		if err := b.putQueue(spec); err != nil {
			return fmt.Errorf("queue %s: %w", spec.Settings.ID, err)
		}
		b.next.fileQueues[spec.Settings.ID] = true
	}
	config := b.file.Config
	for i := range config.Endpoints {
		endpoint, err := NewEndpoint(endpointRecord(&config.Endpoints[i]))
		if err != nil {
			return fmt.Errorf("endpoints[%d]: %w", i, err)
		}
		b.next.endpoints.Set(endpoint.ID, endpoint)
	}
	for i := range config.Subscriptions {
		record := SubscriptionRecord(&config.Subscriptions[i])
		b.next.subscriptions.Set(record.ID, &Subscription{Record: record})
	}
	return nil
}

func (b *builder) putQueue(spec *QueueSpec) error {
	target, engineSpec, err := compile(spec)
	if err != nil {
		return err
	}
	if old := b.old.Target(target.ID); old != nil && old.Revision == target.Revision {
		b.next.putTarget(old)
		return nil
	}
	b.next.putTarget(target)
	b.compiled = append(b.compiled, target)
	b.change.Put = append(b.change.Put, engineSpec)
	return nil
}

// setStored puts a stored Record in, or with nil takes it out, unless the file hides it.
func (b *builder) setStored(key recordKey, record *Record) {
	if key.kind == EndpointKind {
		b.setStoredEndpoint(key.id, record)
	} else {
		b.setStoredSubscription(key.id, record)
	}
}

func (b *builder) setStoredEndpoint(id string, record *Record) {
	if present := b.next.Endpoint(id); present != nil && present.Configured {
		return
	}
	b.next.endpoints.Delete(id)
	if record == nil {
		return
	}
	// It compiled when it was registered. If it no longer does, it must not take events unshaped.
	if endpoint, err := NewEndpoint(record); err == nil {
		b.next.endpoints.Set(id, endpoint)
	}
}

func (b *builder) setStoredSubscription(id string, record *Record) {
	if present := b.next.Subscription(id); present != nil && present.Configured {
		return
	}
	if record == nil {
		b.next.subscriptions.Delete(id)
		if !b.next.InFile(id) && b.next.Target(id) != nil {
			b.next.deleteTarget(id)
			b.change.Retire = append(b.change.Retire, id)
		}
		return
	}
	subscription := &Subscription{Record: record, Problem: errIDTaken}
	b.next.subscriptions.Set(id, subscription)
	if b.next.InFile(id) {
		return
	}
	spec, problem := b.file.CompileSubscription(record)
	subscription.Problem = errors.Join(problem, b.putQueue(&spec))
	if old := b.old.Subscription(id); subscription.Problem != nil && (old == nil || old.Problem == nil) {
		b.newProblems = append(b.newProblems, subscription)
	}
}
