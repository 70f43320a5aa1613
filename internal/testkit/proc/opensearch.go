package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

// nobody runs OpenSearch when we are root, whom it refuses.
const nobody = 65534

const openSearchSettings = `discovery.type: single-node
network.host: 127.0.0.1
transport.port: 0
cluster.routing.allocation.disk.threshold_enabled: false
logger.level: warn
`

// OpenSearch is a single node on loopback, run from conda-forge's package.
type OpenSearch struct {
	*Process // the latest run

	URL string
	// JavaOptions apply from the next Start. The defaults favour a quick start and a small heap.
	JavaOptions string

	prefix, dir, addr string
}

// NewOpenSearch prepares a node from the conda environment at prefix. It does not start it.
// Its data goes in a new temporary folder, until Close.
func NewOpenSearch(prefix string) (*OpenSearch, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "opensearch")
	if err != nil {
		return nil, err
	}
	o := &OpenSearch{
		URL: "http://" + addr, JavaOptions: "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
		prefix: prefix, dir: dir, addr: addr,
	}
	if err := o.layOut(); err != nil {
		return nil, errors.Join(fmt.Errorf("preparing OpenSearch from %s: %w", prefix, err), o.Close())
	}
	return o, nil
}

func (o *OpenSearch) home() string { return filepath.Join(o.prefix, "libexec", "opensearch") }

func (o *OpenSearch) layOut() error {
	config := filepath.Join(o.dir, "config")
	if err := os.CopyFS(config, os.DirFS(filepath.Join(o.home(), "config"))); err != nil {
		return err
	}
	// The package lacks this folder, and the server does not start without it.
	if err := os.MkdirAll(filepath.Join(o.home(), "plugins"), 0o755); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(o.addr)
	settings := fmt.Sprintf("%shttp.port: %s\npath.data: %q\npath.logs: %q\n",
		openSearchSettings, port, filepath.Join(o.dir, "data"), filepath.Join(o.dir, "logs"))
	if err := os.WriteFile(filepath.Join(config, "opensearch.yml"), []byte(settings), 0o600); err != nil {
		return err
	}
	// The stock options write logs inside the installation, which may be read-only.
	stock, err := os.ReadFile(filepath.Join(config, "jvm.options"))
	if err != nil {
		return err
	}
	options := regexp.MustCompile(`(?m)^.*(logs/|HeapDump|AlwaysPreTouch).*$`).ReplaceAll(stock, nil)
	if err := os.WriteFile(filepath.Join(config, "jvm.options"), options, 0o600); err != nil || os.Geteuid() != 0 {
		return err
	}
	return filepath.WalkDir(o.dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chown(path, nobody, nobody))
	})
}

// Start runs the node, on the same address and data each time, and returns once it takes writes.
func (o *OpenSearch) Start() error {
	cmd := exec.Command(filepath.Join(o.home(), "bin", "opensearch"))
	cmd.Dir = o.dir
	cmd.Env = append(cmd.Environ(),
		"OPENSEARCH_JAVA_HOME="+filepath.Join(o.prefix, "lib", "jvm"),
		"OPENSEARCH_PATH_CONF="+filepath.Join(o.dir, "config"),
		"OPENSEARCH_TMPDIR="+o.dir,
		"OPENSEARCH_JAVA_OPTS="+o.JavaOptions)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	started, err := Start(cmd)
	if err != nil {
		return err
	}
	o.Process = started
	Poll(4*Patience, func() bool { return o.Exited() || o.healthy() }) // a JVM on a busy machine needs longer
	return o.Await(o.healthy)
}

func (o *OpenSearch) healthy() bool {
	client := http.Client{Timeout: 10 * time.Second}
	resp, err := client.Get(o.URL + "/_cluster/health?wait_for_status=yellow&timeout=5s")
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// Close kills the node and removes its data.
func (o *OpenSearch) Close() error {
	if o.Process != nil {
		o.Stop(os.Kill)
	}
	return os.RemoveAll(o.dir)
}
