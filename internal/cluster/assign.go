package cluster

import (
	"maps"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// offers is the jobs that a node competes for, each with the settings that it has declared.
type offers map[string]string

// assign says which node should hold each job, given the live nodes' offers and
// who holds what now. Every node reaches the same answer from the same state. A
// job stays where it is unless a move evens out the nodes' loads.
func assign(offered map[string]offers, holder func(job string) string) map[string]string {
	nodes := slices.Sorted(maps.Keys(offered))
	plan := map[string]string{}
	for _, node := range nodes {
		for job := range offered[node] {
			plan[job] = ""
		}
	}
	jobs, load := slices.Sorted(maps.Keys(plan)), map[string]int{}
	candidates := make([][]string, len(jobs))
	for i, job := range jobs {
		candidates[i] = candidatesFor(job, nodes, offered)
		if node := holder(job); slices.Contains(candidates[i], node) {
			plan[job] = node
			load[node]++
		}
	}
	leastLoaded := func(i int) string {
		return slices.MinFunc(candidates[i], func(a, b string) int { return load[a] - load[b] })
	}
	for i, job := range jobs {
		if plan[job] == "" {
			plan[job] = leastLoaded(i)
			load[plan[job]]++
		}
	}
	// Neighbours by name are one queue's subqueues, so every other job is the first to move.
	for _, first := range []int{1, 0} {
		for i := first; i < len(jobs); i += 2 {
			if from, to := plan[jobs[i]], leastLoaded(i); load[from] > load[to]+1 {
				plan[jobs[i]] = to
				load[from]--
				load[to]++
			}
		}
	}
	return plan
}

func candidatesFor(job string, nodes []string, offered map[string]offers) []string {
	var able, standIns []string
	for _, node := range nodes {
		if settings, ok := offered[node][job]; settings == queue.StandIn {
			standIns = append(standIns, node)
		} else if ok {
			able = append(able, node)
		}
	}
	if able == nil {
		return standIns
	}
	return able
}
