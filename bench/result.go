package main

import (
	"cmp"
	"slices"
	"time"
)

// result is a row of the report. A zero stands for "not measured".
type result struct {
	Scenario      string   `json:"scenario"`
	Target        string   `json:"target"`
	Rate          float64  `json:"rate"` // events a second, from the first publish to the last arrival
	Ratio         float64  `json:"ratio,omitempty"`
	RatioTo       string   `json:"ratio_to,omitempty"` // the faster peer, or the base scenario
	CPUPerMillion float64  `json:"cpu_per_million"`    // seconds
	PeakMiB       float64  `json:"peak_mib"`
	AckP99        float64  `json:"ack_p99_ms"`
	Lost          int      `json:"lost"` // acknowledged and never delivered
	Dupes         int      `json:"dupes"`
	Figures       []figure `json:"figures,omitempty"`
	Skipped       string   `json:"skipped,omitempty"`
	Error         string   `json:"error,omitempty"`
}

// figure is a measurement that is particular to one scenario.
type figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit,omitempty"`
}

// summarize returns the round with the median rate, each figure being a median of its own.
// A median must not hide a fault, so losses and errors are the worst of all rounds.
func summarize(rounds []result) result {
	slices.SortFunc(rounds, func(a, b result) int { return cmp.Compare(a.Rate, b.Rate) })
	row := rounds[len(rounds)/2]
	row.Figures = slices.Clone(row.Figures)
	values := map[string][]float64{}
	for _, r := range rounds {
		row.Lost, row.Error = max(row.Lost, r.Lost), cmp.Or(row.Error, r.Error)
		for _, f := range r.Figures {
			values[f.Name] = append(values[f.Name], f.Value)
		}
	}
	for i, f := range row.Figures {
		row.Figures[i].Value = quantile(values[f.Name], 0.5)
	}
	return row
}

// setRatio relates hubd's rate, in the first of rows, to the faster peer's or else to the base's.
func setRatio(sc scenario, rows, earlier []result) {
	var rate float64
	var name string
	for _, r := range rows[1:] {
		if r.Target != direct && r.Rate > rate {
			rate, name = r.Rate, r.Target
		}
	}
	for _, r := range earlier {
		if name == "" && r.Scenario == sc.base && r.Target == hubd {
			rate, name = r.Rate, r.Scenario
		}
	}
	if rate > 0 && rows[0].Rate > 0 {
		rows[0].Ratio, rows[0].RatioTo = rows[0].Rate/rate, name
	}
}

// quantile sorts values and returns the one at q, between 0 and 1.
func quantile[T cmp.Ordered](values []T, q float64) T {
	if len(values) == 0 {
		var zero T
		return zero
	}
	slices.Sort(values)
	return values[int(float64(len(values)-1)*q)]
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
