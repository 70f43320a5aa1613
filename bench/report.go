package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

func writeList(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "scenario\tgroup\twork")
	for _, sc := range scenarios {
		if sc.optional {
			sc.about += " (only when named)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", sc.name, sc.group, sc.about)
	}
	return table.Flush()
}

func writeJSON(out io.Writer, rows []result) error {
	for _, r := range rows {
		if err := json.NewEncoder(out).Encode(r); err != nil {
			return err
		}
	}
	return nil
}

func writeTable(out io.Writer, rows []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "scenario\tprogram\tevents/s\tratio\tCPU s/M\tpeak MiB\tack p99 ms\tlost\tdupes\tnotes")
	for _, r := range rows {
		ratio := "-"
		if r.RatioTo != "" {
			ratio = fmt.Sprintf("%.2f × %s", r.Ratio, r.RatioTo)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%s\n", r.Scenario, r.Target, cell(r.Rate), ratio,
			cell(r.CPUPerMillion), cell(r.PeakMiB), cell(r.AckP99), r.Lost, r.Dupes, r.notes())
	}
	return table.Flush()
}

func (r result) notes() string {
	if r.Error != "" {
		return "FAILED: " + r.Error
	}
	var notes []string
	for _, f := range r.Figures {
		notes = append(notes, strings.TrimSpace(f.Name+" "+number(f.Value)+" "+f.Unit))
	}
	return cmp.Or(r.Skipped, strings.Join(notes, ", "))
}

func cell(v float64) string {
	if v == 0 {
		return "-"
	}
	return number(v)
}

func number(v float64) string {
	if v >= 100 {
		return humanize.Comma(int64(v + 0.5))
	}
	return fmt.Sprintf("%.3g", v)
}

// chart draws the rates as bars: those of the scenarios that peers ran, or all if none did.
// Rates differ a hundredfold between scenarios, so each has a scale of its own.
func chart(rows []result) []byte {
	const width, left, longest, barStep, gap = 760, 220, 380, 22, 16
	rows = slices.DeleteFunc(slices.Clone(rows), func(r result) bool { return r.Rate == 0 || r.Target == direct })
	fastest, compared := map[string]float64{}, map[string]bool{}
	for _, r := range rows {
		fastest[r.Scenario] = max(fastest[r.Scenario], r.Rate)
		if r.Target != hubd {
			compared[r.Scenario] = true
		}
	}
	var bars bytes.Buffer
	y, previous := 36, ""
	for _, r := range rows {
		if len(compared) > 0 && !compared[r.Scenario] {
			continue
		}
		if r.Scenario != previous {
			y, previous = y+gap, r.Scenario
			fmt.Fprintf(&bars, `<text x="16" y="%d" font-weight="600">%s</text>`+"\n", y+13, html.EscapeString(r.Scenario))
		}
		colour, label := "#afb8c1", number(r.Rate)
		if r.Target == hubd {
			colour = "#0969da"
		}
		if r.RatioTo != "" && compared[r.Scenario] {
			label += fmt.Sprintf(" (%.1f×)", r.Ratio)
		}
		if r.Lost > 0 {
			label += ", lost " + number(float64(r.Lost))
		}
		length := r.Rate / fastest[r.Scenario] * longest
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`+
			`<rect x="%d" y="%d" width="%.1f" height="17" rx="2" fill="%s"/>`+
			`<text x="%.1f" y="%d">%s</text>`+"\n",
			left-8, y+13, r.Target, left, y, length, colour, left+length+6, y+13, label)
		y += barStep
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d"
  viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>Events a second</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
<text x="16" y="28"><tspan font-weight="600" font-size="15">Events a second.</tspan>
  Longer is better; each scenario has its own scale.</text>
%[3]s</svg>
`, width, y+gap, bars.Bytes())
}
