package batcher

// A Loop at rest keeps no dispatcher unless that has something to remember, since a daemon may have ten thousand Loops.

func newDispatcher(l *Loop, s Settings) *dispatcher {
	return &dispatcher{Settings: s, loop: l, main: track{place: MainLog}}
}

// isAsNew reports whether a new dispatcher would do just what this one will.
func (d *dispatcher) isAsNew() bool {
	main := d.main
	main.log = nil
	hasFailed := main != track{place: MainLog} || !d.loggedAt.IsZero() || !d.loggedDeferralAt.IsZero()
	return !hasFailed && d.pacing == pacing{} && d.deferred == nil && d.main.isEmpty()
}

// rest gives up the memory that only a Loop with work needs. Only the Loop's goroutine calls it.
func (l *Loop) rest() {
	if main, err := l.store.Log(MainLog); err == nil {
		main.Cache(false)
	}
	if l.dispatcher != nil && l.dispatcher.isAsNew() {
		l.dispatcher = nil
	}
}
