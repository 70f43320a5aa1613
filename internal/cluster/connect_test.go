package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startSingleServer runs a server that takes only the credentials in the file that it returns, and small messages.
func (c *cluster) startSingleServer(settings string) (addr, credentials string) {
	operator, user := sure(nkeys.CreateOperator()), sure(nkeys.CreateUser())
	account, system := sure(nkeys.CreateAccount()), sure(sure(nkeys.CreateAccount()).PublicKey())
	claims := jwt.NewAccountClaims(sure(account.PublicKey()))
	claims.Limits.DiskStorage = 100 << 20
	operatorToken := sure(jwt.NewOperatorClaims(sure(operator.PublicKey())).Encode(operator))
	systemToken := sure(jwt.NewAccountClaims(system).Encode(operator))
	userToken := sure(jwt.NewUserClaims(sure(user.PublicKey())).Encode(account))

	const config = "max_payload: 64KB\noperator: %s\nsystem_account: %s\n" +
		"resolver: MEMORY\nresolver_preload {%[2]s: %s, %s: %s}\n%s"
	c.useSingleServer(sure(proc.NATSBinary()),
		fmt.Sprintf(config, operatorToken, system, systemToken, claims.Subject, sure(claims.Encode(operator)), settings))
	credentials = filepath.Join(c.TempDir(), "user.creds")
	c.must(os.WriteFile(credentials, sure(jwt.FormatUserConfig(userToken, sure(user.Seed()))), 0o600))
	return strings.TrimPrefix(c.options.URLs[0], "nats://"), credentials
}

func TestMistakesInSettingsAreExplained(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	addr, credentials := c.startSingleServer("")
	c.options.Replicas = 3
	for _, mistake := range []struct{ url, credentials, want string }{
		{"nats://user:hunter2@" + addr, "", "refuses this node"},
		{"nats://user:hunter2%zz@" + addr, "", "percent-encode"},
		{"nats://user:hunter2,hunter2@" + addr, "", "percent-encode"},
		{"nats://" + addr, credentials + ".missing", "credentials_file"},
		{"nats://" + addr, credentials, "set replicas: 1"},
	} {
		c.options.URLs, c.options.CredentialsFile = []string{mistake.url}, mistake.credentials
		_, err := Open(t.Context(), c.options)
		if err == nil || !strings.Contains(err.Error(), mistake.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want an error with %q and no password, got %v", mistake.want, err)
		}
	}
	c.options.Replicas = 1
	log, large := c.log(c.node(), "q"), queuetest.Noise(1, 300<<10)
	queuetest.Append(t, log, large)
	c.wantWaiting(log, large)
}

func TestTLSIsVerified(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does SSL_CERT_FILE name the system's authorities")
	}
	c := newCluster(t)
	source := httptest.NewTLSServer(nil) // Its certificate is for 127.0.0.1.
	source.Close()
	pair, file := source.TLS.Certificates[0], filepath.Join(t.TempDir(), "server.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: sure(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})
	c.must(os.WriteFile(file, append(certificate, key...), 0o600))
	t.Setenv("SSL_CERT_FILE", file)
	addr, credentials := c.startSingleServer(fmt.Sprintf("tls {cert_file: %q, key_file: %[1]q}\n", file))
	c.options.Replicas, c.options.CredentialsFile = 1, credentials

	c.options.URLs = []string{"tls://" + strings.Replace(addr, "127.0.0.1", "localhost", 1)}
	if _, err := connect(c.options, "n"); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Errorf("a certificate for another name gave %v", err)
	}
	c.options.URLs = []string{strings.Replace(servers.URLs()[0], "nats:", "tls:", 1)}
	if _, err := connect(c.options, "n"); !errors.Is(err, nats.ErrSecureConnWanted) {
		t.Errorf("a server without TLS gave %v", err)
	}
	c.options.URLs = []string{"tls://" + addr}
	log := c.log(c.node(), "q")
	queuetest.Append(t, log, "private")
	c.wantWaiting(log, "private")
}
