package hub

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/schema"
)

func (h *Hub) gateFor(config *schema.Config) (gate *server.Gate, err error) {
	adminToken := config.Auth.AdminToken
	if adminToken == "" {
		adminToken, err = keptToken(filepath.Join(config.DataDir, "admin-token"))
	}
	return &server.Gate{Gate: auth.NewGate(config, adminToken), Refused: h.monitor.Refused}, err
}

// keptToken returns the token in a file, making one the first time.
func keptToken(file string) (string, error) {
	data, err := os.ReadFile(file)
	if token := strings.TrimSpace(string(data)); token != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token := rand.Text()
	return token, durable.WriteFile(file, []byte(token+"\n"))
}

// NeedsToken reports whether a program on this machine needs a token to publish over HTTP.
func (h *Hub) NeedsToken() bool { return !h.applied.Load().gate.TrustLocal }

func loadCertificate(files schema.TLS) (*tls.Certificate, error) {
	if files.CertFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot load %s and %s: %w", files.CertFile, files.KeyFile, err)
	}
	return &certificate, nil
}
