package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/internal/base/version"
)

func run(cmd *cobra.Command, f *flags) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // Whatever reads the logs may go first.
	tuneRuntime()

	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	if f.jsonLogs {
		logger = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
	}
	config, err := f.load()
	if err != nil {
		return err
	}
	h, err := hub.Open(ctx, config, hub.Options{Logger: logger, Load: f.reload})
	if err != nil && ctx.Err() != nil {
		logger.Info("stopped while starting", "error", err)
		return nil
	}
	if denied, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(denied, fs.ErrPermission) {
		return fmt.Errorf("%w; the data folder and all that is in it must belong to the user that runs hubd", err)
	}
	if err != nil {
		return err
	}
	at, err := h.Listen()
	if err != nil {
		return errors.Join(err, h.Close())
	}
	greet(cmd.OutOrStdout(), config, at, h.NeedsToken())
	logger.Info("started", "version", version.String(),
		"config", config.File, "data_dir", config.DataDir, "queues", len(config.Queues))
	if !config.Fsync {
		logger.Warn("fsync is off: a power cut can lose events that were acknowledged")
	}
	go func() {
		for range reloads {
			_ = h.Reload() // It logs why not.
		}
	}()
	<-ctx.Done()
	logger.Info("stopping", "cause", context.Cause(ctx))
	if err := h.Close(); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}
