// Hubd takes events and webhooks over HTTP, syncs them to disk and delivers them in batches.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/internal/base/version"
	"github.com/bulkhub/bulkhub/schema"
)

func main() {
	if err := rootCommand().Execute(); err != nil {
		if _, listed := errors.AsType[schema.Problems](err); !listed { // Those start with file:line, for editors.
			fmt.Fprint(os.Stderr, "hubd: ")
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// flags says where the configuration comes from.
type flags struct {
	config, url, listen, dataDir string
	jsonLogs                     bool
}

func rootCommand() *cobra.Command {
	var f flags
	root := &cobra.Command{
		Use:   "hubd",
		Short: "Take events over HTTP, sync them to disk and deliver them in batches",
		Long: `Hubd takes events and webhooks over HTTP, syncs them to disk and delivers them in batches.

Without --config or --url it reads ./hub.yaml, else /etc/bulkhub/hub.yaml, else
starts with no queues. SIGHUP reloads the file. SIGTERM and SIGINT stop it.`,
		Example: `  hubd --url http://127.0.0.1:9200/logs/_bulk
  hubd --config /etc/bulkhub/hub.yaml
  hubd check --config hub.yaml`,
		Version:       version.String(),
		Args:          noFile,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE:          func(cmd *cobra.Command, _ []string) error { return run(cmd, &f) },
	}
	root.PersistentFlags().StringVarP(&f.config, "config", "c", "", "configuration `file`")
	root.Flags().StringVar(&f.url, "url", "",
		"run with no file and one queue, \"default\", that delivers to this `URL`")
	root.Flags().StringVar(&f.listen, "listen", "", "`address` to listen on, instead of the file's")
	root.Flags().StringVar(&f.dataDir, "data-dir", "", "`folder` for the data, instead of the file's")
	root.Flags().BoolVar(&f.jsonLogs, "log-json", false, "write logs as JSON lines")
	root.MarkFlagsMutuallyExclusive("config", "url")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(checkCommand(&f), &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of the configuration, for editors",
		Example: "  hubd schema > hub.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(schema.JSON())
			return err
		},
	})
	return root
}

// noFile refuses arguments. The usual one is a file that lacks its flag.
func noFile(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unknown argument %q; name a configuration with --config FILE, or see `%s --help`",
			args[0], cmd.CommandPath())
	}
	return nil
}

func checkCommand(f *flags) *cobra.Command {
	var opts schema.Options
	check := &cobra.Command{
		Use:     "check",
		Short:   "List every problem in the configuration, with no network and no writes",
		Example: "  hubd check --config hub.yaml\n  hubd check --config hub.yaml --no-secrets",
		Args:    noFile,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return checkFile(cmd.OutOrStdout(), f, opts)
		},
	}
	check.Flags().BoolVar(&opts.NoSecrets, "no-secrets", false,
		"leave ${…} unresolved and certificates unread, for CI")
	return check
}

// checkFile returns a file's problems. If there are none, it prints the notices and says so.
func checkFile(out io.Writer, f *flags, opts schema.Options) error {
	f.find()
	if f.config == "" {
		return errors.New("there is no ./hub.yaml or /etc/bulkhub/hub.yaml; name a file with --config")
	}
	config, err := schema.Load(f.config, opts)
	if err != nil {
		return err
	}
	if err := hub.Check(config); err != nil {
		return err
	}
	var report strings.Builder
	for _, notice := range hub.Notices(config) {
		notice.Message = "note: " + notice.Message
		report.WriteString(notice.Error() + "\n")
	}
	_, err = fmt.Fprintf(out, "%s%s is valid\n", &report, f.config)
	return err
}

func (f *flags) find() {
	if f.config == "" && f.url == "" {
		f.config = schema.Find()
	}
}

func (f *flags) load() (config *schema.Config, err error) {
	f.find()
	switch {
	case f.url != "":
		config, err = schema.ForURL(f.url)
	case f.config != "":
		config, err = schema.Load(f.config, schema.Options{})
	default:
		config = schema.Default()
	}
	if err != nil {
		return nil, err
	}
	return config, config.Override(f.listen, f.dataDir)
}

// reload reads the file again. A daemon that began without one takes a file that has since appeared in a usual place.
func (f *flags) reload() (*schema.Config, error) {
	f.find()
	if f.config == "" {
		return nil, errors.New("hubd runs with no file; restart it with --config FILE")
	}
	return f.load()
}
