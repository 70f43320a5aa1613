package testkit

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// Daemon is a hubd with a folder of its own. Its methods fail the test that started it.
type Daemon struct {
	*proc.Process // the latest run: Pid, Signal, Wait, Stdout, Stderr

	URL       string // http://HOST:PORT, the same after a restart
	PublicURL string // if public_listen is set; use FreeAddr there to keep it over a restart
	Dir       string // the working directory, which holds the configuration
	Config    string // path of hub.yaml
	DataDir   string
	Socket    string
	Env       []string // for hubd and hubctl; a change applies from the next Start

	t     testing.TB
	args  []string
	wrap  []string
	file  fileSettings
	runs  []*proc.Process
	token string
}

// fileSettings are the keys that decide where the harness finds the daemon.
type fileSettings struct {
	Listen        string `yaml:"listen"`
	PublicListen  string `yaml:"public_listen"`
	DataDir       string `yaml:"data_dir"`
	ControlSocket string `yaml:"control_socket"`
}

// Option adjusts a daemon before its first start.
type Option func(*Daemon)

// WithEnv adds NAME=value pairs to the environment.
func WithEnv(pairs ...string) Option { return func(d *Daemon) { d.Env = append(d.Env, pairs...) } }

// WithArgs adds to hubd's command line.
func WithArgs(args ...string) Option { return func(d *Daemon) { d.args = append(d.args, args...) } }

// WithDataDir keeps the data in dir, such as a small file system or a fixture's copy.
func WithDataDir(dir string) Option {
	return func(d *Daemon) { d.DataDir, d.args = dir, append(d.args, "--data-dir", dir) }
}

// WithWrapper starts hubd through a command that execs it, such as prlimit or setpriv.
func WithWrapper(argv ...string) Option { return func(d *Daemon) { d.wrap = argv } }

// WithFile writes a file beside the configuration.
func WithFile(name, content string) Option { return func(d *Daemon) { d.WriteFile(name, content) } }

// Start runs hubd on the given YAML and returns once it takes events. Unless the YAML says
// otherwise it listens on a free port. An empty string means no file at all.
func Start(t testing.TB, config string, options ...Option) *Daemon {
	t.Helper()
	d := NewDaemon(t, config, options...)
	d.Start()
	return d
}

// NewDaemon prepares a daemon as Start does, but does not run it.
func NewDaemon(t testing.TB, config string, options ...Option) *Daemon {
	t.Helper()
	d := &Daemon{t: t, Dir: TempDir(t)}
	d.Config = filepath.Join(d.Dir, "hub.yaml")
	if config != "" {
		d.WriteConfig(config)
		d.args = []string{"--config", d.Config}
		_ = yaml.Unmarshal([]byte(config), &d.file) // a bad file is for hubd to refuse
	}
	d.DataDir = d.path(cmp.Or(d.file.DataDir, "hub-data"))
	for _, option := range options {
		option(d)
	}
	d.Socket = d.path(cmp.Or(d.file.ControlSocket, filepath.Join(d.DataDir, "hubd.sock")))
	return d
}

// Command is hubd's command line. Run it to see a start fail.
func (d *Daemon) Command() Command {
	d.t.Helper()
	argv := slices.Concat(d.wrap, []string{Bin(d.t, "hubd")}, d.args)
	if _, addr, _ := strings.Cut(d.URL, "://"); addr != "" || d.file.Listen == "" {
		if addr == "" {
			addr = FreeAddr(d.t)
		}
		argv = append(argv, "--listen", addr)
	}
	return Command{Path: argv[0], Args: argv[1:], Dir: d.Dir, Env: slices.Clip(d.Env)}
}

// Start runs a daemon that is not running, on the same address and data as before.
func (d *Daemon) Start() {
	d.t.Helper()
	d.Process, d.token = d.Command().Start(d.t), ""
	d.runs = append(d.runs, d.Process)
	url, err := d.AwaitURL(proc.Listening)
	check(d.t, err)
	if d.URL == "" { // never written again, so publishers may read it during a restart
		d.URL = url
	}
	if d.file.PublicListen != "" {
		url, err = d.AwaitURL(proc.PublicRoutes)
		check(d.t, err)
		if d.PublicURL != url {
			d.PublicURL = url
		}
	}
}

// Stop sends SIGTERM and requires a clean exit.
func (d *Daemon) Stop() {
	d.t.Helper()
	if code := d.Process.Stop(syscall.SIGTERM); code != 0 {
		d.t.Fatalf("hubd exited with %d after SIGTERM", code)
	}
	Client.CloseIdleConnections()
}

// Kill sends SIGKILL and waits for the end.
func (d *Daemon) Kill() {
	d.Process.Stop(os.Kill)
	Client.CloseIdleConnections()
}

// Restart is Stop and then Start.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Stop()
	d.Start()
}

// Crash is Kill and then Start.
func (d *Daemon) Crash() {
	d.t.Helper()
	d.Kill()
	d.Start()
}

// WriteConfig replaces the configuration file, and does not tell the daemon.
func (d *Daemon) WriteConfig(config string) { d.WriteFile("hub.yaml", config) }

// Reload replaces the configuration file and requires "hubctl reload" to succeed.
func (d *Daemon) Reload(config string) {
	d.t.Helper()
	d.WriteConfig(config)
	d.MustCtl("reload")
}

// WriteFile writes a file beside the configuration and returns its path.
func (d *Daemon) WriteFile(name, content string) string {
	d.t.Helper()
	check(d.t, os.WriteFile(d.path(name), []byte(content), 0o600))
	return d.path(name)
}

// Logs returns the standard error of every run so far.
func (d *Daemon) Logs() string {
	var logs strings.Builder
	for _, run := range d.runs {
		logs.WriteString(run.Stderr.String())
	}
	return logs.String()
}

// WaitLog waits for text to appear in Logs.
func (d *Daemon) WaitLog(text string) {
	d.t.Helper()
	Eventually(d.t, fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(d.Logs(), text) })
}

// CtlCommand is hubctl pointed at this daemon's socket, to adjust or to run in the background.
func (d *Daemon) CtlCommand(args ...string) Command {
	d.t.Helper()
	return Command{
		Path: Bin(d.t, "hubctl"),
		Args: args,
		Dir:  d.Dir,
		Env:  append([]string{"HUB_SOCKET=" + d.Socket}, d.Env...),
	}
}

// Ctl runs hubctl.
func (d *Daemon) Ctl(args ...string) Result {
	d.t.Helper()
	return d.CtlCommand(args...).Run(d.t)
}

// CtlStdin runs hubctl with the given standard input.
func (d *Daemon) CtlStdin(stdin string, args ...string) Result {
	d.t.Helper()
	c := d.CtlCommand(args...)
	c.Stdin = strings.NewReader(stdin)
	return c.Run(d.t)
}

// MustCtl requires hubctl to succeed, and returns its output less the final newline.
func (d *Daemon) MustCtl(args ...string) string {
	d.t.Helper()
	r := d.Ctl(args...)
	if r.Code != 0 {
		d.t.Fatalf("hubctl %s: exit %d\n%s%s", strings.Join(args, " "), r.Code, r.Stdout, r.Stderr)
	}
	return strings.TrimSuffix(r.Stdout, "\n")
}

// WaitCount waits until n items wait in all of a queue's subqueues together.
func (d *Daemon) WaitCount(queue string, n int) {
	d.t.Helper()
	EventuallyEqual(d.t, "the count of "+queue, fmt.Sprint(n), func() string { return d.MustCtl("count", queue, "--all") })
}

// Token returns the admin token.
func (d *Daemon) Token() string {
	d.t.Helper()
	if d.token == "" {
		d.token = d.MustCtl("token")
	}
	return d.token
}

// Get calls a route with no token. Headers are written "Name: value".
func (d *Daemon) Get(path string, headers ...string) Response {
	d.t.Helper()
	return Do(d.t, http.MethodGet, d.URL+path, "", headers...)
}

// Post calls a route with no token.
func (d *Daemon) Post(path, body string, headers ...string) Response {
	d.t.Helper()
	return Do(d.t, http.MethodPost, d.URL+path, body, headers...)
}

// Admin calls a route with the admin token.
func (d *Daemon) Admin(method, path, body string, headers ...string) Response {
	d.t.Helper()
	return Do(d.t, method, d.URL+path, body, append([]string{"Authorization: Bearer " + d.Token()}, headers...)...)
}

// Publish posts the events to a queue in one request, a line each, and requires a 202.
func (d *Daemon) Publish(queue string, events ...string) {
	d.t.Helper()
	d.Post("/queues/"+queue, strings.Join(events, "\n")).Want(http.StatusAccepted)
}

func (d *Daemon) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(d.Dir, name)
}
