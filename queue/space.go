package queue

// Space describes a place where a Backend stores logs.
type Space struct {
	// Name is a folder or a stream.
	Name string
	// Total and Free are in bytes. Both are 0 if they are not known.
	Total, Free int64
	// Low says that publishers are refused there, or soon will be. What is only kept in case should go.
	Low bool
	// Refusal is why publishers are being refused there, with the way out. It is nil if they are not.
	Refusal error
	// MissingLogs, if there are any, names the only logs that Refusal applies to. Their items are not where they were.
	MissingLogs []string
}

// RetainedSuffix ends, after a slash, the name of a log that holds copies of delivered items.
const RetainedSuffix = "retained"

// SpaceReporter is a Backend that knows how full it is.
type SpaceReporter interface {
	// Spaces is described at the function of that name.
	Spaces() []Space
}

// Spaces returns the places where a Backend stores logs, the default place first.
// It returns nil if the Backend cannot tell. It is quick enough to call every second.
func Spaces(b Backend) []Space {
	if reporter, ok := b.(SpaceReporter); ok {
		return reporter.Spaces()
	}
	return nil
}
