package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// output prints results to standard output and all else to standard error.
// Nothing that goes through its methods can send a control sequence to a terminal.
type output struct {
	// json is the --json flag.
	json     bool
	terminal bool
	// stdout keeps its first error for flush, which main calls at the end.
	stdout *bufio.Writer
	stderr io.Writer
}

func newOutput(stdout *os.File, stderr io.Writer) *output {
	terminal := term.IsTerminal(int(stdout.Fd()))
	return &output{terminal: terminal, stdout: bufio.NewWriterSize(stdout, 64<<10), stderr: stderr}
}

func (o *output) flush() error { return o.stdout.Flush() }

// print prints value under --json, and otherwise calls plain.
func (o *output) print(value any, plain func()) error {
	if o.json {
		return o.printJSON(value)
	}
	plain()
	return nil
}

// printJSON prints a value on one line.
func (o *output) printJSON(value any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return o.data(line.String())
}

// data prints an event's bytes and, if they lack one, a line end. Only a
// terminal gets them escaped.
func (o *output) data(text string) error {
	if o.terminal {
		text = printable(text)
	}
	_, err := o.stdout.WriteString(text)
	if !strings.HasSuffix(text, "\n") {
		err = o.stdout.WriteByte('\n')
	}
	return err
}

// jsonLine prints a line that is JSON already.
func (o *output) jsonLine(line []byte) error {
	if o.terminal {
		return o.data(string(line))
	}
	_, err := o.stdout.Write(line)
	return err
}

// stream prints a stream's lines as they are under --json, and otherwise gives
// each to plain. It returns how many there were.
func stream[T any](o *output, lines iter.Seq2[[]byte, error], plain func(T) error) (uint64, error) {
	if o.json {
		return each(lines, o.jsonLine)
	}
	return each(ctl.Decode[T](lines), plain)
}

func each[T any](values iter.Seq2[T, error], use func(T) error) (n uint64, _ error) {
	for value, err := range values {
		if err == nil {
			err = use(value)
		}
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

// body prints an item's bytes.
func (o *output) body(it ctl.Item) error { return o.data(it.Body()) }

// line prints exactly one line.
func (o *output) line(format string, args ...any) {
	_, _ = o.stdout.WriteString(oneLine(fmt.Sprintf(format, args...)))
	_ = o.stdout.WriteByte('\n')
}

// table prints rows in aligned columns. The first row is the heading.
func (o *output) table(rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // A strings.Builder never fails.
	for row := range strings.Lines(aligned.String()) {
		o.line("%s", strings.TrimRight(row, " \n"))
	}
}

// printRows prints a line of JSON for each value under --json, and otherwise a table.
func printRows[T any](o *output, values []T, heading []string, rowOf func(T) []string) error {
	if o.json {
		for _, value := range values {
			if err := o.printJSON(value); err != nil {
				return err
			}
		}
		return nil
	}
	rows := [][]string{heading}
	for _, value := range values {
		rows = append(rows, rowOf(value))
	}
	o.table(rows)
	return nil
}

// note tells the user something that is not a result.
func (o *output) note(format string, args ...any) {
	_ = o.flush() // Keeps the order on a terminal.
	_, _ = fmt.Fprintln(o.stderr, "note:", oneLine(fmt.Sprintf(format, args...)))
}

// verdict is an error that is printed as it stands, with no prefix.
type verdict struct{ error }

func (v verdict) Unwrap() error { return v.error }

// fail prints the error that ends the program.
func (o *output) fail(err error) {
	text := "hubctl: " + err.Error()
	if o.json {
		encoded, _ := json.Marshal(fault.From(err)) // Two strings always encode.
		text = string(encoded)
	} else if _, bare := errors.AsType[verdict](err); bare {
		text = err.Error()
	}
	_, _ = fmt.Fprintln(o.stderr, printable(text))
}
