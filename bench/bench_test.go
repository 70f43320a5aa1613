package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// A scenario of each kind runs, at a scale where the figures mean nothing. The long form runs them all.
func TestTinyRunDeliversEverything(t *testing.T) {
	only := "bulk,fanout,backlog,crash,latency,elasticsearch,gzip-in-50b,export-pretty"
	if testkit.Long() {
		only = "*,backlog-10gb"
	}
	svg := filepath.Join(t.TempDir(), "chart.svg")
	var out bytes.Buffer
	args := []string{
		"-hubd", testkit.Bin(t, "hubd"), "-only", only, "-scale", "0.0002", "-rounds", "1", "-json", "-svg", svg,
	}
	if err := run(args, &out, io.Discard); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}

	chosen, _ := choose(only)
	rows := json.NewDecoder(&out)
	for _, sc := range chosen {
		var row result
		if err := rows.Decode(&row); err != nil || row.Scenario != sc.name {
			t.Fatalf("want a row for %s, got %+v (%v)", sc.name, row, err)
		}
		if row.Skipped == "" && row.Rate == 0 && len(row.Figures) == 0 {
			t.Errorf("nothing was measured: %+v", row)
		}
	}

	drawing, err := os.ReadFile(svg)
	if err != nil {
		t.Fatal(err)
	}
	var picture struct {
		Labels []string `xml:"text"`
	}
	if err := xml.Unmarshal(drawing, &picture); err != nil || !slices.Contains(picture.Labels, "fanout") {
		t.Errorf("the chart has labels %q (%v)", picture.Labels, err)
	}
}

func TestScenariosAreDistinctAndFollowTheirBases(t *testing.T) {
	seen := map[string]bool{}
	for _, sc := range scenarios {
		if seen[sc.name] {
			t.Errorf("two scenarios are called %s", sc.name)
		}
		seen[sc.name] = true
		chosen, err := choose(sc.name)
		if err != nil || sc.base != "" && chosen[len(chosen)-2].name != sc.base {
			t.Errorf("%s does not come after its base (%v)", sc.name, err)
		}
	}
	if _, err := choose("bulk,blk"); err == nil || !strings.Contains(err.Error(), `"blk"`) {
		t.Errorf("a misspelt name gave %v", err)
	}
}

func TestSinkSeesLossesAndDuplicates(t *testing.T) {
	s, err := newSink(2, 3)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	pair := newTemplate([]byte(strings.Repeat(marker+"000000000\n", 2)))
	s.record(0, pair.number(0))
	s.record(0, pair.number(1))
	s.record(1, pair.number(0))
	if got := s.tally(); got.wanted != 6 || got.unique != 5 || got.dupes != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestMedianHidesNoFault(t *testing.T) {
	row := summarize([]result{{Rate: 30, Lost: 7}, {Error: "no answer"}, {Rate: 20}})
	if row.Rate != 20 || row.Lost != 7 || row.Error != "no answer" {
		t.Errorf("got %+v", row)
	}
}

func TestRatioIsToTheFasterPeer(t *testing.T) {
	rows := []result{
		{Target: hubd, Rate: 90},
		{Target: "a", Rate: 10},
		{Target: "b", Rate: 30},
		{Target: direct, Rate: 900},
	}
	setRatio(scenario{}, rows, nil)
	if rows[0].Ratio != 3 || rows[0].RatioTo != "b" {
		t.Errorf("got %+v", rows[0])
	}
}
