package hub

import (
	"path/filepath"
	"strconv"

	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// Check returns, as schema.Problems, what would keep a configuration that
// loads from running. It uses no network and writes nothing.
func Check(config *schema.Config) error {
	var problems schema.Problems
	for _, check := range checks {
		problems = append(problems, check(config)...)
	}
	if problems == nil {
		return nil
	}
	return problems
}

func checkQueues(config *schema.Config) (problems schema.Problems) {
	for i, q := range config.Queues {
		if q.Path == "" {
			continue
		}
		for _, dir := range []string{q.Path, filepath.Join(q.Path, q.ID)} {
			if err := disk.CheckJlog(dir); err != nil {
				problems = append(problems, config.Problem([]string{"queues", strconv.Itoa(i), "path"}, err))
			}
		}
	}
	return problems
}
