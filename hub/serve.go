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
	"syscall"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	"github.com/bulkhub/bulkhub/internal/server/conns"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	// shutdownGrace is what the listeners get of a stop's 10 s. The rest is for the deliveries in flight.
	shutdownGrace = 4 * time.Second
	// stopNotice is the part of shutdownGrace in which /readyz fails while requests are still served.
	stopNotice     = 2 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
)

// Addresses says where a Hub listens.
type Addresses struct {
	// URL and PublicURL are like http://127.0.0.1:7000. PublicURL is empty without public_listen.
	URL, PublicURL string
	Socket         string
}

type httpServer struct {
	*http.Server
	listener net.Listener
}

// handlerChoice picks a listener's handler from those of the configuration in force.
type handlerChoice func(*server.Handlers) http.Handler

func socketHandler(all *server.Handlers) http.Handler { return all.Socket }
func mainHandler(all *server.Handlers) http.Handler   { return all.Main }
func publicHandler(all *server.Handlers) http.Handler { return all.Public }

// Listen serves the configured addresses and the control socket until Close.
func (h *Hub) Listen() (Addresses, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed || h.servers != nil {
		return Addresses{}, errors.New("the hub is closed or already listening")
	}
	at, err := h.openListeners(h.applied.Load().config)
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
				h.opts.Logger.Error("a listener has failed; restart the daemon",
					"address", s.listener.Addr(), "error", err)
			}
		})
	}
	return at, nil
}

func (h *Hub) openListeners(config *schema.Config) (Addresses, error) {
	at := Addresses{Socket: config.ControlSocket}
	if err := h.listenOnSocket(config.ControlSocket); err != nil {
		return at, err
	}

	networkListeners := 1
	if config.PublicListen != "" {
		networkListeners = 2
	}
	capacity, err := conns.Capacity(networkListeners)
	if err != nil {
		return at, err
	}
	at.URL, err = h.listen("listen", config.Listen, capacity, mainHandler)
	if err == nil && config.PublicListen != "" {
		at.PublicURL, err = h.listen("public_listen", config.PublicListen, capacity, publicHandler)
	}
	return at, err
}

// listenOnSocket does without the socket if the disk has no room for it, since delivering is what makes room.
func (h *Hub) listenOnSocket(path string) error {
	socket, err := ctl.Listen(path)
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		h.opts.Logger.Error("there is no control socket, because the disk has no inode or block for it; "+
			"use `hubctl --server` with the admin token, and restart hubd once there is room", "error", err)
	case err != nil:
		return fmt.Errorf("control_socket: %w", err)
	default:
		h.addServer(socket, socketHandler)
	}
	return nil
}

// listen opens the address that a key of the configuration names, and returns a URL for it.
func (h *Hub) listen(key, address string, capacity int, pick handlerChoice) (string, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", fmt.Errorf("%w; free the address, or choose another with `%s` in the configuration or with --listen",
			err, key)
	}
	encrypted := h.applied.Load().certificate != nil
	listener = conns.Limit(listener.(*net.TCPListener), conns.Options{
		Capacity: capacity,
		TLS:      encrypted,
		Evicted:  h.monitor.EvictionsAt(key, capacity),
	})
	scheme := "http://"
	if encrypted {
		scheme = "https://"
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: h.certificate})
	}
	h.addServer(listener, pick).ConnState = conns.TrackState

	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() { // The URL is one to call.
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return scheme + bound.String(), nil
}

func (h *Hub) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return h.applied.Load().certificate, nil
}

func (h *Hub) addServer(listener net.Listener, pick handlerChoice) *http.Server {
	s := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			pick(h.applied.Load().handlers).ServeHTTP(w, r)
		}),
		ReadTimeout:    bodies.ReadTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(h.opts.Logger.Handler(), slog.LevelWarn),
		// Commands that wait, such as drain, end with the daemon.
		BaseContext: func(net.Listener) context.Context { return h.stopping },
	}
	h.servers = append(h.servers, &httpServer{s, listener})
	return s
}

// announceStop is the first step of a stop: /readyz fails. If a load balancer watches that route, it
// gets a moment in which requests are still served. The result is the deadline for stopServers.
func (h *Hub) announceStop() time.Time {
	deadline := time.Now().Add(shutdownGrace)
	listening := h.addresses.Load() != nil && h.stopping.Err() == nil
	if listening && h.monitor.Stopping() {
		time.Sleep(stopNotice)
	}
	return deadline
}

// stopServers stops accepting, and gives the requests in progress until the deadline.
func stopServers(servers []*httpServer, deadline time.Time) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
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
