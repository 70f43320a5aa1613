package split

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"regexp"
	"slices"
)

// headerSample is how many records are looked at to find where a table starts.
const headerSample = 20

// separatorLine is the line with which a file tells Excel its delimiter.
var separatorLine = regexp.MustCompile(`^"?(?i:sep)=.?"?[,;\t]*[\r\n]`)

// checkHeader refuses an input whose first record, which was skipped, is not its header.
func checkHeader(mode Mode, skipped, rest []byte) error {
	var above int // records above the header
	if mode == CSV {
		above = titleRecords(slices.Concat(skipped, rest))
	}
	cause := "the file seems to have a title above its header"
	if separatorLine.Match(skipped) {
		above = max(above, 1)
		cause = "the file has a sep= line above its header"
	}
	if above == 0 {
		return nil
	}
	return &Error{1, fmt.Sprintf("%s, which would be published as data: "+
		"use --skip-header=%d to leave the header out too, or --skip-header=1 for the first line alone", cause, above+1)}
}

// titleRecords returns how many records at the start of a CSV file are too narrow to be part of its table.
func titleRecords(text []byte) int {
	titles := 0
	for _, comma := range delimiters {
		records := sampleRecords(text, comma)
		width := tableWidth(records)
		if width < 2 {
			continue
		}
		header := slices.IndexFunc(records, func(record []string) bool { return !isTitle(record, width) })
		if header == 0 {
			return 0 // Another delimiter, such as a decimal comma, may be no more than text.
		}
		titles = max(titles, header)
	}
	return titles
}

func sampleRecords(text []byte, comma rune) [][]string {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma = comma
	reader.FieldsPerRecord = -1
	reader.LazyQuotes = true
	var records [][]string
	for range headerSample {
		record, err := reader.Read()
		if err != nil {
			break
		}
		records = append(records, record)
	}
	return records
}

// tableWidth returns the number of fields on which the last two records agree, or 0.
func tableWidth(records [][]string) int {
	n := len(records)
	if n < 2 || len(records[n-1]) != len(records[n-2]) {
		return 0
	}
	return len(records[n-1])
}

// isTitle reports whether a record is clearly narrower than its table. A spreadsheet pads a title with empty fields.
// A header may lack one name, that of a column of row labels.
func isTitle(record []string, width int) bool {
	filled := len(record)
	for filled > 0 && record[filled-1] == "" {
		filled--
	}
	return filled <= 1 || len(record) < width-1
}
