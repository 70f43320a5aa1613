package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// importPart is about how much of a file goes in one request.
const importPart = 2 << 20

func importCommand(a *app) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "import Q [FILE…]",
		Short: "Store what `export --json` or `dead list --json` printed",
		Long: `Store what export --json or dead list --json printed, edited or not, with its
ids, arrival times, kinds, tags and headers. Files are checked to their end
before anything is stored. Standard input is stored as it is read.`,
		Example: `  hubctl import elastic backlog.ndjson
  hubctl dead list elastic --cause ID --json |
    jq '.body |= (fromjson | del(.price))' | hubctl import elastic`,
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeQueueThenFiles,
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			files := args[1:]
			if len(files) == 0 {
				files = []string{standardInput}
			}
			words := wording{"import", "Imported", "item", " into " + args[0]}
			return a.change(ctx, words, dryRun, func(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
				return importFiles(ctx, importer{client: c, queue: args[0], dryRun: dryRun, report: report}, files)
			})
		}),
	}
	dryRunFlag(cmd, &dryRun)
	return cmd
}

func (a *app) completeQueueThenFiles(
	cmd *cobra.Command, args []string, typed string,
) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return a.completeQueues(1)(cmd, args, typed)
}

// importFiles first checks the files that can be read twice, so that a bad record in one leaves nothing stored.
func importFiles(ctx context.Context, im importer, files []string) (ctl.Result, error) {
	checker := importer{client: im.client, queue: im.queue, dryRun: true, report: func(ctl.Result) {}}
	for _, name := range files {
		if im.dryRun || isStream(name) {
			continue
		}
		if err := checker.sendFile(ctx, name); err != nil {
			return ctl.Result{}, fmt.Errorf("%w\nNothing was stored", err)
		}
	}
	for _, name := range files {
		err := im.sendFile(ctx, name)
		if err != nil && !im.dryRun {
			err = fmt.Errorf("%w\nStored before this part of the input: %s", err, plural(im.count, "item"))
		}
		if err != nil {
			return ctl.Result{Count: im.count}, err
		}
	}
	return ctl.Result{Count: im.count}, nil
}

// isStream reports whether a file can be read only once.
func isStream(name string) bool {
	if name == standardInput {
		return true
	}
	info, err := os.Stat(name)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// importer sends files to the daemon, which reads the records and names the line of a bad one.
type importer struct {
	client *ctl.Client
	queue  string
	dryRun bool
	report ctl.Progress
	count  uint64
}

func (im *importer) sendFile(ctx context.Context, name string) error {
	file := os.Stdin
	if name == standardInput {
		name = "standard input"
	} else {
		opened, err := os.Open(name)
		if err != nil {
			return fault.New(fault.Invalid, "%v", err)
		}
		defer func() { _ = opened.Close() }()
		file = opened
	}
	text, err := decodeText(ctx, file)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return im.send(ctx, name, newPartReader(text))
}

// decodeText turns UTF-16 with a byte order mark into UTF-8, and drops UTF-8's
// mark. Its reads end with ctx, even if standard input is silent.
func decodeText(ctx context.Context, file io.Reader) (io.Reader, error) {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(in, file)
		in.CloseWithError(err)
	}()
	text := bufio.NewReaderSize(out, 64<<10)
	if magic, _ := text.Peek(2); string(magic) == "\x1f\x8b" {
		return nil, fault.New(fault.Invalid, "it is compressed with gzip; pipe it through zcat")
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}

func (im *importer) send(ctx context.Context, name string, parts *partReader) error {
	request := ctl.ImportRequest{File: name, Line: 1, DryRun: im.dryRun}
	for {
		records, readErr := parts.next()
		_, notJSON := errors.AsType[*jsontext.SyntacticError](readErr)
		if readErr != nil && !notJSON && !errors.Is(readErr, io.EOF) {
			return fmt.Errorf("%s:%d: %w", name, request.Line, readErr)
		}
		request.Records = records
		request.DryRun = im.dryRun || notJSON // The daemon only has to say where the mistake is.
		result, err := im.client.Import(ctx, im.queue, request)
		if err != nil {
			return err
		}
		if notJSON {
			return fmt.Errorf("%s: %w", name, readErr)
		}
		im.count += result.Count
		im.report(ctl.Result{Count: im.count})
		if readErr != nil {
			return nil
		}
		request.Line += bytes.Count(records, []byte("\n"))
	}
}

// partReader cuts a text between JSON values, which may each span several lines.
type partReader struct {
	limited *io.LimitedReader
	decoder *jsontext.Decoder
	// unsent is what the decoder has read, from the text's byte number offset on.
	unsent bytes.Buffer
	offset int64
}

func newPartReader(text io.Reader) *partReader {
	p := &partReader{limited: &io.LimitedReader{R: text}}
	p.decoder = jsontext.NewDecoder(io.TeeReader(p.limited, &p.unsent))
	return p
}

// next returns a part, which is valid until the next call. With the last it
// returns io.EOF, and with one that has a mistake, that mistake.
func (p *partReader) next() ([]byte, error) {
	p.limited.N = ctl.MaxImportRequest - int64(p.unsent.Len())
	for p.decoder.InputOffset()-p.offset < importPart {
		_, err := p.decoder.ReadValue()
		if err != nil && p.limited.N == 0 {
			return nil, fault.New(fault.TooLarge,
				"a record from here on is larger than %s", humanize.IBytes(ctl.MaxImportRequest))
		}
		if err != nil {
			return p.unsent.Bytes(), err
		}
	}
	length := p.decoder.InputOffset() - p.offset
	p.offset += length
	return p.unsent.Next(int(length)), nil
}
