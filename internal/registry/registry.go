// Package registry keeps endpoints or subscriptions, which are alike in this:
// some are in the configuration, and the others are registered over HTTP and
// stored, where every node sees them.
package registry

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/schema"
)

// Record is an endpoint or a subscription. It never changes. Its JSON is the stored format.
type Record struct {
	ID         string `json:"-"`
	Configured bool   `json:"-"`
	ctl.Registration
	Created time.Time `json:"created"`
}

// Topic returns the type and the tags.
func (r *Record) Topic() schema.Topic { return schema.Topic{Type: r.Type, Tags: r.Tags} }

// Shown returns the part of the Record that both kinds show.
func (r *Record) Shown() ctl.Registered {
	return ctl.Registered{ID: r.ID, Description: r.Description, Type: r.Type, Tags: append([]string{}, r.Tags...), Configured: r.Configured}
}

// Kind is what sets endpoints and subscriptions apart.
type Kind struct {
	// Noun names the routes, and starts the keys in the store.
	Noun string
	// Check refuses a new Record whose type and tags are sound.
	Check func(*Record) error
	// Show returns a Record as GET answers it.
	Show func(*Record) any
	// Changed, if set, hears of each stored Record that comes or goes, on any node. It must not block, unless the Backend is queue.Shared.
	Changed func(id string)
	// Enforce, if set, returns once this node has acted on the change to a Record.
	Enforce func(id string) error
}

// Registry is the Records of one Kind.
type Registry struct {
	kind   Kind
	daemon *feature.Daemon
	stop   func()

	mu                 sync.RWMutex
	configured, stored map[string]*Record
}

// Open reads the stored Records, and follows them until Close.
func Open(d *feature.Daemon, kind Kind) (r *Registry, err error) {
	r = &Registry{kind: kind, daemon: d, stored: map[string]*Record{}}
	if r.stop, err = d.Backend.WatchKeys(r.key(""), r.see); err != nil {
		return nil, err
	}
	d.Metrics.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "bulkhub_" + kind.Noun + "s", Help: "How many " + kind.Noun + "s there are, configured or registered."},
		func() float64 { return float64(len(r.byID())) }))
	return r, nil
}

// Close stops following the store.
func (r *Registry) Close() { r.stop() }

func (r *Registry) key(id string) string { return r.kind.Noun + "/" + id }

func (r *Registry) see(key string, value []byte) {
	record := &Record{ID: strings.TrimPrefix(key, r.key(""))}
	r.mu.Lock()
	delete(r.stored, record.ID)
	if value != nil {
		if err := json.Unmarshal(value, record); err != nil {
			// The rest of the id may be a secret.
			r.daemon.Logger.Error("a stored "+r.kind.Noun+" cannot be read, and is left alone", "id_starts", record.ID[:min(8, len(record.ID))], "error", err)
		} else {
			r.stored[record.ID] = record
		}
	}
	r.mu.Unlock()
	if r.kind.Changed != nil {
		r.kind.Changed(record.ID)
	}
}

// Configure replaces the configured Records. One hides a stored Record with the same id.
func (r *Registry) Configure(records []*Record) {
	configured := make(map[string]*Record, len(records))
	for _, record := range records {
		configured[record.ID] = record
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.configured = configured
}

// Find returns a Record. Its error does not repeat the id, which may be a secret with a slip in it.
func (r *Registry) Find(id string) (*Record, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if record := cmp.Or(r.configured[id], r.stored[id]); record != nil {
		return record, nil
	}
	return nil, r.errUnknown()
}

func (r *Registry) errUnknown() error {
	return fault.New(fault.NotFound, "there is no %s with this id", r.kind.Noun)
}

func (r *Registry) byID() map[string]*Record {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := maps.Clone(r.stored)
	maps.Copy(all, r.configured)
	return all
}

// List returns what show makes of the configured Records, by id, and then of the others, oldest first.
func List[T any](r *Registry, show func(*Record) T) []T {
	records := slices.SortedFunc(maps.Values(r.byID()), func(a, b *Record) int {
		return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.ID, b.ID))
	})
	shown := make([]T, len(records))
	for i, record := range records {
		shown[i] = show(record)
	}
	return shown
}
