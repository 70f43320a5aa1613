package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/schema"
)

// standardInput is its name as an argument.
const standardInput = "-"

func publishCommand(a *app) *cobra.Command {
	u := upload{app: a, timeout: duration(5 * time.Minute), limit: math.MaxInt}
	cmd := &cobra.Command{
		Use:   "publish Q [FILE…]",
		Short: "Stream files or standard input into a queue",
		Long: `Stream files or standard input, of any size, into a queue, in order. Exit 0 means
that every item is synced to disk. It waits for a restarting daemon or a full
queue. At a mistake it stops, and says where that is and how much was stored.`,
		Example: `  hubctl publish elastic events.ndjson
  zcat events.json.gz | hubctl publish elastic --split array
  hubctl publish warehouse --split csv --skip-header january.csv february.csv`,
		Args: arguments(1, -1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeQueues(1)(cmd, args, typed)
		},
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			if u.queue = args[0]; len(args) == 1 {
				args = append(args, standardInput)
			}
			if err := u.run(ctx, c, args[1:]); err != nil {
				return err
			}
			return a.print(ctl.Count{Count: u.stored}, func() { a.line("Published %s to %s", plural(u.stored, "item"), u.queue) })
		}),
	}
	cmd.Flags().StringVar(&u.split, "split", "", "`how` to cut the input into items: array, or, for format: custom, lines or csv")
	cmd.Flags().BoolVar(&u.options.SkipHeader, "skip-header", false, "leave out the first line or record of each file")
	cmd.Flags().Var(&u.timeout, "timeout", "give up when nothing could be stored for this long; 0 is never")
	_ = cmd.RegisterFlagCompletionFunc("split", cobra.FixedCompletions([]string{"array", "lines", "csv"}, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return cmd
}

// upload is one run of publish. It has one request in flight, which keeps the order.
type upload struct {
	*app
	queue, split string
	options      split.ChunkOptions
	timeout      duration

	mode   split.Mode
	client *client.Client
	bar    *progressbar.ProgressBar
	limit  int // the size of a chunk, once the daemon has found one too large

	stored  uint64
	retried bool // the request in flight has failed before
}

func (u *upload) run(ctx context.Context, c *ctl.Client, files []string) error {
	size, err := totalSize(files)
	if err != nil {
		return err
	}
	status, err := c.Queue(ctx, u.queue)
	if err != nil {
		return err
	}
	config := schema.Queue{ID: status.ID, URLs: schema.Strings{status.URL}, Format: schema.Format(status.Format)}
	if u.mode, err = split.ModeFor(&config, u.split); err != nil {
		return err
	}
	if u.options.SkipHeader && u.mode != split.Lines && u.mode != split.CSV {
		return fault.New(fault.Invalid, "--skip-header needs --split lines or --split csv")
	}
	u.options.ObjectsOnly = config.Format == schema.Elasticsearch

	target := c.Target()
	via, _ := c.HTTP()
	u.client, err = client.New(client.Options{Transport: via.Transport, URL: target.Server, Token: target.Token, Socket: target.Socket, OnRetry: u.onRetry})
	if err != nil {
		return err
	}
	defer u.client.Close()
	if term.IsTerminal(int(os.Stderr.Fd())) && !u.json {
		u.bar = progressbar.NewOptions64(size, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
			progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(), progressbar.OptionFullWidth(), progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
		defer func() { _ = u.bar.Clear() }() // The bar is an ornament.
	}
	for _, name := range files {
		if err := u.sendFile(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// totalSize finds a wrong name before anything is stored. The size is -1 if it cannot be known.
func totalSize(files []string) (size int64, _ error) {
	known := true
	for _, name := range files {
		info, err := os.Stdin.Stat()
		if name != standardInput {
			info, err = os.Stat(name)
		}
		if err != nil {
			return 0, fault.New(fault.Invalid, "%v; nothing was stored", err)
		}
		if info.IsDir() {
			return 0, fault.New(fault.Invalid, "%s is a folder: name the files in it; nothing was stored", name)
		}
		size, known = size+info.Size(), known && info.Mode().IsRegular()
	}
	if !known || size == 0 {
		return -1, nil
	}
	return size, nil
}

func (u *upload) onRetry(err error, _ time.Duration) {
	if !u.retried {
		if u.bar != nil {
			_ = u.bar.Clear()
		}
		u.note("retrying: %v", err)
	}
	u.retried = true
}

// stoppage is a failure of the chunk that starts at a line.
type stoppage struct {
	error
	line int
	// doubtful is how many items from there on may have been stored.
	doubtful int
}

func (s stoppage) Unwrap() error { return s.error }

func (u *upload) sendFile(ctx context.Context, name string) (err error) {
	file := os.Stdin
	if name == standardInput {
		if name = "standard input"; term.IsTerminal(int(file.Fd())) {
			u.note("reading standard input; end it with Ctrl-D")
		}
	} else if file, err = os.Open(name); err == nil {
		defer file.Close()
	}
	if err == nil {
		err = u.sendAll(ctx, split.NewChunker(file, u.mode, u.options), 0)
	}
	if err == nil {
		return nil
	}
	outcome := "Stored " + plural(u.stored, "item")
	if stop, ok := errors.AsType[stoppage](err); ok {
		outcome += fmt.Sprintf(": all before line %d of %s", stop.line, name)
		if stop.doubtful > 0 {
			outcome += fmt.Sprintf(", and perhaps the %s from there on", plural(uint64(stop.doubtful), "item"))
		}
	} else if u.stored > 0 {
		outcome += ": all that came before this"
	}
	if mistake, ok := errors.AsType[*split.Error](err); ok {
		return fault.New(fault.Invalid, "%s:%d: %s\n%s.", name, mistake.Line, mistake.Cause, outcome)
	}
	return fmt.Errorf("%s: %w\n%s", name, err, outcome+".")
}

// sendAll sends each chunk while the next is being read. The input starts after so many lines of its file.
func (u *upload) sendAll(ctx context.Context, chunker *split.Chunker, lines int) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	chunks := make(chan split.Chunk)
	var ended error
	go func() {
		defer close(chunks)
		for ended == nil {
			var chunk split.Chunk
			if chunk, ended = chunker.Next(reading); ended == nil {
				select {
				case chunks <- chunk:
				case <-reading.Done():
					ended = reading.Err()
				}
			}
		}
	}()
	for chunk := range chunks {
		chunk.Line += lines
		if err := u.send(ctx, chunk); err != nil {
			return err
		}
	}
	if errors.Is(ended, io.EOF) {
		return nil
	}
	return cmp.Or(context.Cause(ctx), ended)
}

func (u *upload) send(ctx context.Context, chunk split.Chunk) error {
	if chunk.Items > 1 && len(chunk.Body) > u.limit {
		// The margin is for the brackets or the mark that a chunk may gain.
		smaller := split.ChunkOptions{Size: max(1, u.limit-8)}
		return u.sendAll(ctx, split.NewChunker(bytes.NewReader(chunk.Body), u.mode, smaller), chunk.Line-1)
	}
	limited := ctx
	if u.timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Duration(u.timeout))
		defer cancel()
	}
	u.retried = false
	n, err := u.client.Send(limited, u.queue, chunk.Body, client.Split(u.split))
	u.stored += uint64(n)
	switch {
	case err == nil:
		if u.bar != nil {
			_ = u.bar.Add(len(chunk.Body))
		}
		return nil
	case ctx.Err() != nil:
		return stoppage{context.Cause(ctx), chunk.Line, chunk.Items}
	case limited.Err() != nil:
		return stoppage{fmt.Errorf("gave up after %s: %w", &u.timeout, err), chunk.Line, chunk.Items}
	case fault.Is(err, fault.TooLarge) && chunk.Items > 1:
		u.limit = len(chunk.Body) / 2
		return u.send(ctx, chunk)
	case u.retried:
		return stoppage{chunk.Locate(err), chunk.Line, chunk.Items}
	}
	return stoppage{chunk.Locate(err), chunk.Line, 0}
}
