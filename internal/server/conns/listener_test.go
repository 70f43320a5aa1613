package conns

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// A full listener closes connections that keep it waiting, and never one whose request is being handled.
func TestARequestInProgressOutlastsIdleConnections(t *testing.T) {
	for _, encrypted := range []bool{false, true} {
		working, finish := make(chan struct{}), make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if r.URL.Path == "/slow" {
				close(working)
				<-finish
			}
		}))
		var evicted atomic.Int64
		server.Listener = Limit(server.Listener.(*net.TCPListener), Options{
			Capacity: 3,
			TLS:      encrypted,
			Evicted:  func(count int) { evicted.Add(int64(count)) },
		})
		server.Config.ReadTimeout = 1000 * grace
		start(server, encrypted)

		slow := make(chan error)
		go func() { slow <- post(server, "/slow") }()
		<-working
		for range 4 {
			idle, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer idle.Close()
		}
		if err := post(server, "/quick"); err != nil || evicted.Load() != 3 {
			t.Errorf("TLS %v: %v, after %d evictions", encrypted, err, evicted.Load())
		}
		close(finish)
		if err := <-slow; err != nil {
			t.Errorf("TLS %v: the request in progress failed: %v", encrypted, err)
		}
		server.Close()
	}
}

func start(server *httptest.Server, encrypted bool) {
	server.Config.ConnState = TrackState
	if encrypted {
		server.TLS = &tls.Config{}
		server.StartTLS()
	} else {
		server.Start()
	}
}

func post(server *httptest.Server, path string) error {
	response, err := server.Client().Post(server.URL+path, "text/plain", strings.NewReader("body"))
	if err != nil {
		return err
	}
	return response.Body.Close()
}
