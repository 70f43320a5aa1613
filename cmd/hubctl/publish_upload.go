package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/schema"
)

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

	stored    uint64
	atStart   bool // no part of the present input has been sent
	retried   bool // the request in flight has failed before
	sentArray bool // the last request started with a JSON array, as one item
}

func (u *upload) run(ctx context.Context, c *ctl.Client, files []string) error {
	size, err := totalSize(files)
	if err != nil {
		return err
	}
	if err := u.chooseMode(ctx, c); err != nil {
		return err
	}
	target := c.Target()
	via, _ := c.HTTP()
	u.client, err = client.New(client.Options{
		Transport: via.Transport, URL: target.Server, Token: target.Token, Socket: target.Socket, OnRetry: u.onRetry,
	})
	if err != nil {
		return err
	}
	defer u.client.Close()
	if term.IsTerminal(int(os.Stderr.Fd())) && !u.json {
		u.bar = newUploadBar(size)
		defer u.clearBar()
	}
	for _, name := range files {
		if err := u.sendFile(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// chooseMode cuts the input as the daemon will cut it for this queue.
func (u *upload) chooseMode(ctx context.Context, c *ctl.Client) error {
	status, err := c.Queue(ctx, u.queue)
	if err != nil {
		return err
	}
	config := schema.Queue{ID: status.ID, URLs: strings.Split(status.URL, ", "), Format: schema.Format(status.Format)}
	u.mode, err = split.ModeFor(&config, u.split)
	if err != nil {
		return err
	}
	if u.options.SkipHeader > 0 && u.mode != split.Lines && u.mode != split.CSV {
		return fault.New(fault.Invalid, "--skip-header needs --split lines or --split csv")
	}
	u.options.ObjectsOnly = config.Format == schema.Elasticsearch
	u.options.KeepInvalid = true // The daemon refuses such a line or keeps it, by the queue's on_invalid.
	return nil
}

func newUploadBar(size int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionShowBytes(true),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionShowCount(),
		progressbar.OptionFullWidth(),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionClearOnFinish())
}

func (u *upload) clearBar() {
	if u.bar != nil {
		_ = u.bar.Clear() // The upload does not depend on it.
	}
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
		size += info.Size()
		known = known && info.Mode().IsRegular()
	}
	if !known || size == 0 {
		return -1, nil
	}
	return size, nil
}

func (u *upload) onRetry(err error, _ time.Duration) {
	if !u.retried {
		u.clearBar()
		u.note("retrying: %v", err)
	}
	u.retried = true
}

// chunkFailure is a failure of the chunk that starts at a line.
type chunkFailure struct {
	error
	line int
	// doubtful is how many items from there on may have been stored.
	doubtful int
}

func (s chunkFailure) Unwrap() error { return s.error }

func (u *upload) sendFile(ctx context.Context, name string) error {
	if name == standardInput {
		if term.IsTerminal(int(os.Stdin.Fd())) {
			u.note("reading standard input; end it with Ctrl-D")
		}
		return u.sendInput(ctx, "standard input", os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return u.explain(name, err)
	}
	defer file.Close()
	return u.sendInput(ctx, name, file)
}

func (u *upload) sendInput(ctx context.Context, name string, input io.Reader) error {
	before := u.stored
	u.atStart = true
	chunker := split.NewChunker(input, u.mode, u.options)
	if err := u.sendAll(ctx, chunker, 0); err != nil {
		return u.explain(name, err)
	}
	switch {
	case chunker.Invalid() > 0:
		u.clearBar()
		u.note("%s: kept %s as dead letters, for not being JSON; `hubctl dead list %s` shows them",
			name, plural(uint64(chunker.Invalid()), "line"), u.queue)
	case u.stored == before+1 && u.sentArray:
		u.clearBar()
		u.note("%s is one JSON array, and was published as one item; --split array publishes each element", name)
	}
	return nil
}

// explain says where an input failed, and how much was stored.
func (u *upload) explain(name string, err error) error {
	outcome := "Stored " + plural(u.stored, "item")
	if stop, ok := errors.AsType[chunkFailure](err); ok {
		outcome += fmt.Sprintf(": all before line %d of %s", stop.line, name)
		if stop.doubtful > 0 {
			outcome += fmt.Sprintf(", and perhaps the %s from there on", plural(uint64(stop.doubtful), "item"))
		}
	} else if u.stored > 0 {
		outcome += ": all that came before this"
	}
	if mistake, ok := errors.AsType[*split.Error](err); ok {
		cause := strings.ReplaceAll(mistake.Cause, "?split=array", "--split array")
		return fault.New(fault.Invalid, "%s:%d: %s\n%s.", name, mistake.Line, cause, outcome)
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
		ended = readChunks(reading, chunker, chunks)
	}()
	for chunk := range chunks {
		chunk.Line += lines
		if u.atStart {
			if err := u.checkStart(chunk); err != nil {
				return err
			}
			u.atStart = false
		}
		if err := u.send(ctx, chunk); err != nil {
			return err
		}
	}
	if errors.Is(ended, io.EOF) {
		return nil
	}
	return cmp.Or(context.Cause(ctx), ended)
}

// readChunks returns why the input ended, which is io.EOF if nothing went wrong.
func readChunks(ctx context.Context, chunker *split.Chunker, chunks chan<- split.Chunk) error {
	for {
		chunk, err := chunker.Next(ctx)
		if err != nil {
			return err
		}
		select {
		case chunks <- chunk:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (u *upload) send(ctx context.Context, chunk split.Chunk) error {
	if chunk.Items > 1 && len(chunk.Body) > u.limit {
		// The margin is for the brackets or the mark that a chunk may gain.
		smaller := split.ChunkOptions{Size: max(1, u.limit-8), ObjectsOnly: u.options.ObjectsOnly, KeepInvalid: true}
		return u.sendAll(ctx, split.NewChunker(bytes.NewReader(chunk.Body), u.mode, smaller), chunk.Line-1)
	}
	limited := ctx
	if u.timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Duration(u.timeout))
		defer cancel()
	}
	u.retried = false
	u.sentArray = u.mode == split.Values && chunk.Body[0] == '['
	n, err := u.client.Send(limited, u.queue, chunk.Body, client.Split(u.split))
	u.stored += uint64(n)
	switch {
	case err == nil:
		if u.bar != nil {
			_ = u.bar.Add(len(chunk.Body))
		}
		return nil
	case ctx.Err() != nil:
		return chunkFailure{context.Cause(ctx), chunk.Line, chunk.Items}
	case limited.Err() != nil:
		return chunkFailure{fmt.Errorf("gave up after %s: %w", &u.timeout, err), chunk.Line, chunk.Items}
	case fault.Is(err, fault.TooLarge) && chunk.Items > 1:
		u.limit = len(chunk.Body) / 2
		return u.send(ctx, chunk)
	case u.retried:
		return chunkFailure{chunk.Locate(err), chunk.Line, chunk.Items}
	}
	return chunkFailure{chunk.Locate(err), chunk.Line, 0}
}
