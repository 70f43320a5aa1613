package httpsink

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// replaceFile writes a file whose time differs from the old one's, however coarse the clock.
func replaceFile(t *testing.T, name string, data []byte) {
	t.Helper()
	modified := time.Now()
	if old, err := os.Stat(name); err == nil {
		modified = old.ModTime().Add(time.Second)
	}
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(name, modified, modified); err != nil {
		t.Fatal(err)
	}
}

func selfSigned(t *testing.T, name string) (certPEM, keyPEM []byte) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func TestTLSFilesRotate(t *testing.T) {
	var caller atomic.Value
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		for _, cert := range r.TLS.PeerCertificates {
			caller.Store(cert.Subject.CommonName)
		}
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	sinktest.WantOutcome(t, sendOne(t, httpTo(t, server.URL, nil)), batcher.Retry, 0, "certificate")
	unverified := httpTo(t, server.URL, func(q *schema.Queue) { q.TLSVerify = false })
	sinktest.WantOutcome(t, sendOne(t, unverified), batcher.Delivered, 200, "")

	dir := t.TempDir()
	caFile, certFile, keyFile := filepath.Join(dir, "ca"), filepath.Join(dir, "cert"), filepath.Join(dir, "key")
	cert, key := selfSigned(t, "first")
	replaceFile(t, caFile, cert)
	replaceFile(t, certFile, cert)
	replaceFile(t, keyFile, key)
	h := httpTo(t, server.URL, func(q *schema.Queue) {
		q.TLSCAFile, q.TLSCertFile, q.TLSKeyFile = caFile, certFile, keyFile
	})
	sinktest.WantOutcome(t, sendOne(t, h), batcher.Retry, 0, "certificate")

	cert, key = selfSigned(t, "second")
	for _, step := range []struct {
		file   string
		data   []byte
		caller string
	}{
		{caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), "first"},
		{certFile, cert, "first"}, // Its key is yet to come.
		{keyFile, key, "second"},
	} {
		replaceFile(t, step.file, step.data)
		sinktest.WantOutcome(t, sendOne(t, h), batcher.Delivered, 200, "")
		if caller.Load() != step.caller {
			t.Errorf("after %s changed, the server saw %v", step.file, caller.Load())
		}
	}
}

func TestConnectTimeoutBoundsTheHandshake(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	h := httpTo(t, "https://"+silent.Addr().String(), func(q *schema.Queue) {
		q.Timeout, q.ConnectTimeout = 0, 20*time.Millisecond
	})
	sinktest.WantOutcome(t, sendOne(t, h), batcher.Retry, 0, "timeout")
}

type writeCounter struct {
	net.Conn
	writes *atomic.Int32
}

func (c writeCounter) Write(b []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(b)
}

// This rests on how net/http copies a body, which a new Go may change.
func TestBodiesLeaveInFewWrites(t *testing.T) {
	d := sinktest.NewRecorder(t, nil)
	var writes atomic.Int32
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return writeCounter{c, &writes}, err
	}
	h, err := NewDialing(schema.DefaultQueue("q", d.URL), dial)
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	for most, items := range map[int32][]queue.Item{1: thousandDocuments()[:1], 2: thousandDocuments()} {
		writes.Store(0)
		sinktest.WantOutcome(t, h.Send(t.Context(), items), batcher.Delivered, 200, "")
		if writes.Load() > most || len(d.Last().Body) != 351*len(items) {
			t.Errorf("%d bytes took %d writes", len(d.Last().Body), writes.Load())
		}
	}
}
