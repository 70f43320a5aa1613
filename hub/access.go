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
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/refusals"
	"github.com/bulkhub/bulkhub/schema"
)

func (h *Hub) gateFor(config *schema.Config) (*server.Gate, error) {
	adminToken, err := adminTokenOf(config)
	if err != nil {
		return nil, err
	}
	tokens := []string{adminToken, config.Auth.PublishToken}
	for _, named := range config.Auth.Tokens {
		tokens = append(tokens, named.Token)
	}
	masker := redact.New(tokens...)
	refused := func(refusal refusals.Refusal) {
		refusal.Masker = masker
		h.monitor.Refused(refusal)
	}
	return &server.Gate{Gate: auth.NewGate(config, adminToken), Refused: refused}, nil
}

// adminTokenOf returns the configured token, or else the one in data_dir, which it makes the first time.
func adminTokenOf(config *schema.Config) (string, error) {
	if config.Auth.AdminToken != "" {
		return config.Auth.AdminToken, nil
	}
	file := filepath.Join(config.DataDir, "admin-token")
	data, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if kept := strings.TrimSpace(string(data)); kept != "" {
		return kept, nil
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
