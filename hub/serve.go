package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/server"
)

const (
	// shutdownGrace leaves room within 10 s for the deliveries in flight.
	shutdownGrace  = 4 * time.Second
	maxConnections = 8192 // for each listener
	maxHeaderBytes = 64 << 10
)

// Addresses says where a Hub listens.
type Addresses struct {
	// URL and PublicURL are like http://127.0.0.1:7000. PublicURL is empty without public_listen.
	URL, PublicURL string
	Socket         string
}

type httpServer struct {
	http.Server
	listener    net.Listener
	connections atomic.Int64
}

// Listen serves the configured addresses and the control socket until Close.
func (h *Hub) Listen() (Addresses, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed || h.servers != nil {
		return Addresses{}, errors.New("the hub is closed or already listening")
	}
	config := h.applied.Load().config
	at := Addresses{Socket: config.ControlSocket}
	socket, err := ctl.Listen(config.ControlSocket)
	if err != nil {
		return at, fmt.Errorf("control_socket: %w", err)
	}
	h.addServer(socket, func(all *server.Handlers) http.Handler { return all.Socket })
	at.URL, err = h.listen("listen", config.Listen, func(all *server.Handlers) http.Handler { return all.Main })
	if err == nil && config.PublicListen != "" {
		at.PublicURL, err = h.listen("public_listen", config.PublicListen, func(all *server.Handlers) http.Handler { return all.Public })
	}
	if err != nil {
		for _, s := range h.servers {
			_ = s.listener.Close() // It has served nothing.
		}
		h.servers = nil
		return at, err
	}
	h.addresses.Store(&at)
	for _, s := range h.servers {
		h.background.Go(func() {
			if err := s.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
				h.opts.Logger.Error("a listener has failed; restart the daemon", "address", s.listener.Addr(), "error", err)
			}
		})
	}
	return at, nil
}

func (h *Hub) listen(key, address string, pick func(*server.Handlers) http.Handler) (url string, err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", fmt.Errorf("%w; free the address, or choose another with `%s` in the configuration or with --listen", err, key)
	}
	scheme := "http://"
	if h.applied.Load().certificate != nil {
		scheme, listener = "https://", tls.NewListener(listener, &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return h.applied.Load().certificate, nil },
		})
	}
	h.addServer(listener, pick)
	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() { // The URL is one to call.
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return scheme + bound.String(), nil
}

func (h *Hub) addServer(listener net.Listener, pick func(*server.Handlers) http.Handler) {
	s := &httpServer{listener: listener}
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { pick(h.applied.Load().handlers).ServeHTTP(w, r) })
	s.ReadTimeout, s.IdleTimeout, s.MaxHeaderBytes = server.ReadTimeout, 2*time.Minute, maxHeaderBytes
	s.ErrorLog = slog.NewLogLogger(h.opts.Logger.Handler(), slog.LevelWarn)
	// Commands that wait, such as drain, end with the daemon.
	s.BaseContext = func(net.Listener) context.Context { return h.stopping }
	s.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew && s.connections.Add(1) > maxConnections {
			_ = conn.Close() // It is counted off when the server notices.
		} else if state == http.StateClosed || state == http.StateHijacked {
			s.connections.Add(-1)
		}
	}
	h.servers = append(h.servers, s)
}

func shutDown(servers []*httpServer) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	var wg sync.WaitGroup
	for _, s := range servers {
		wg.Go(func() {
			if s.Shutdown(ctx) != nil {
				_ = s.Close() // Its unanswered publishers will retry.
			}
		})
	}
	wg.Wait()
}
