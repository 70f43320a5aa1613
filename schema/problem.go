package schema

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Problem is one mistake in a configuration. It never quotes a value, since
// any value may be a secret.
type Problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Key     string `json:"key,omitempty"` // such as queues[0].retry.max
	Message string `json:"message"`
}

// Error returns "file:line: key: what is wrong", less the parts that are unknown.
func (p Problem) Error() string {
	place := p.File
	switch {
	case p.Line > 0 && place != "":
		place += ":" + strconv.Itoa(p.Line)
	case p.Line > 0:
		place = "line " + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{place, p.Key, p.Message}, func(s string) bool { return s == "" })
	return strings.Join(parts, ": ")
}

// Problems is every mistake in a configuration, in the order of the file.
type Problems []Problem

// Error returns one problem a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}

// Unwrap gives the problems the code of bad input.
func (ps Problems) Unwrap() error { return fault.New(fault.Invalid, "%s", ps.Error()) }

// Problem places a mistake that another package found, at a path such as
// {"subscriptions", "0", "handler"}. If the file lacks that key, the line is
// that of the nearest key above it.
func (c *Config) Problem(path []string, err error) Problem {
	lines, key := c.origin.lines, ""
	for _, step := range path {
		if item := key + "[" + step + "]"; lines[item] > 0 {
			key = item
		} else {
			key = join(key, step)
		}
	}
	line := lines.of(key)
	if ps, ok := errors.AsType[Problems](err); ok && len(ps) > 0 {
		// ParseDelivery names keys within the handler's config.
		line = max(line, lines[join(strings.TrimSuffix(key, ".config")+".config", ps[0].Key)])
	}
	return Problem{c.File, line, key, strings.ReplaceAll(err.Error(), "\n", "; ")}
}

// lineIndex maps the keys that a file holds to their lines.
type lineIndex map[string]int

// of returns the line of key, or of the nearest key that encloses it.
func (l lineIndex) of(key string) int {
	for key != "" && l[key] == 0 {
		key = key[:max(0, strings.LastIndexAny(key, ".["))]
	}
	return l[key]
}

func join(parent, key string) string {
	if parent == "" || key == "" {
		return parent + key
	}
	return parent + "." + key
}

func item(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

// nearest returns the known key that a misspelt one most likely stands for, or "".
func nearest(misspelt string, known map[string]*rule) string {
	misspelt = strings.ReplaceAll(strings.ToLower(misspelt), "-", "_")
	keys := slices.Sorted(maps.Keys(known))
	best, least := "", max(2, len(misspelt)/3)+1
	for _, key := range keys {
		if d := editDistance(misspelt, key); d < least && d < len(key) {
			best, least = key, d
		}
	}
	for _, key := range keys {
		if best == "" && len(misspelt) > 2 && strings.Contains(key, misspelt) {
			best = key
		}
	}
	return best
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, last, row = last, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(last[j], last[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = last[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
