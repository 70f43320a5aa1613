package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// Check returns, as schema.Problems, what would keep a configuration that
// loads from running. It uses no network and writes nothing. If config was
// loaded with NoSecrets, certificates and keys need not be there.
func Check(config *schema.Config) error {
	var problems schema.Problems
	for _, check := range checks {
		problems = append(problems, check(config)...)
	}
	if problems == nil {
		return nil
	}
	slices.SortStableFunc(problems, func(a, b schema.Problem) int { return cmp.Compare(a.Line, b.Line) })
	return problems
}

func checkQueues(config *schema.Config) (problems schema.Problems) {
	for i, q := range config.Queues {
		if q.Path == "" {
			continue
		}
		for _, dir := range []string{q.Path, filepath.Join(q.Path, q.ID)} {
			if err := disk.CheckJlog(dir); err != nil {
				problems = append(problems, config.Problem([]string{"queues", strconv.Itoa(i), "path"}, err))
			}
		}
	}
	return problems
}

// checkCredentials loads the certificates and keys as the daemon will.
func checkCredentials(config *schema.Config) (problems schema.Problems) {
	if config.NoSecrets() {
		return nil
	}
	report := func(err error, path ...string) {
		if err != nil {
			problems = append(problems, config.Problem(path, err))
		}
	}
	_, err := loadCertificate(config.TLS)
	report(err, "tls")
	for path, q := range config.Deliveries() {
		report(tryTLS(schema.Queue{TLSCAFile: q.TLSCAFile}), append(path, "tls_ca_file")...)
		report(tryTLS(schema.Queue{TLSCertFile: q.TLSCertFile, TLSKeyFile: q.TLSKeyFile}), append(path, "tls_cert_file")...)
	}
	if config.Cluster != nil && config.Cluster.CredentialsFile != "" {
		_, err := os.ReadFile(config.Cluster.CredentialsFile)
		report(err, "cluster", "credentials_file")
	}
	return problems
}

// tryTLS opens a sender that has no destination, and so sends nothing.
func tryTLS(q schema.Queue) error {
	if q.TLSCAFile == "" && q.TLSCertFile == "" {
		return nil
	}
	sender, err := httpsink.New(q)
	if err != nil {
		return err
	}
	return sender.Close()
}
