package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
)

// subscriber is a callback that logs what it gets. One that runs for longer
// than its lease must subscribe again before that ends.
type subscriber struct {
	out           io.Writer
	topic, secret string
	updates       atomic.Int64
}

func (s *subscriber) subscribe(hub, callback string) error {
	form := url.Values{
		"hub.mode":     {"subscribe"},
		"hub.topic":    {s.topic},
		"hub.callback": {callback},
		"hub.secret":   {s.secret},
	}
	req, err := http.NewRequest(http.MethodPost, hub, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return send(req, http.StatusAccepted)
}

func (s *subscriber) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		s.confirm(w, r.URL.Query())
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	mac := hmac.New(sha256.New, []byte(s.secret))
	mac.Write(body)
	if !hmac.Equal([]byte(r.Header.Get("X-Hub-Signature")), fmt.Appendf(nil, "sha256=%x", mac.Sum(nil))) {
		fmt.Fprintln(s.out, "subscriber: ignored an update with a wrong signature")
		return
	}
	fmt.Fprintf(s.out, "subscriber: got %q\n", body)
	s.updates.Add(1)
}

// confirm echoes the challenge only for what this subscriber has asked for.
func (s *subscriber) confirm(w http.ResponseWriter, query url.Values) {
	if query.Get("hub.mode") != "subscribe" || query.Get("hub.topic") != s.topic {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	fmt.Fprintf(s.out, "subscriber: confirmed %s, for %s seconds\n", s.topic, query.Get("hub.lease_seconds"))
	w.Header().Set("Content-Type", "application/octet-stream") // The challenge is another's text.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, query.Get("hub.challenge"))
}
