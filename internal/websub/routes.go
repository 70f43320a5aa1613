package websub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/glob"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
)

type handler = func(http.ResponseWriter, *http.Request) error

func (f *Feature) hubRoutes(hubPattern string) []server.Route {
	counter := plainErrors(f.with((*service).counter))
	return []server.Route{
		{Pattern: hubPattern, Access: server.Public, Handle: plainErrors(f.with(f.hub))},
		{Pattern: "GET /counter.svg", Access: server.Public, Handle: counter},
		{Pattern: "GET /counter.php", Access: server.Public, Handle: counter},
		{Pattern: "POST /topics", Access: server.Publish, Handle: f.with(f.push)},
	}
}

// with gives a handler the running hub.
func (f *Feature) with(handle func(*service, http.ResponseWriter, *http.Request) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		s, err := f.service()
		if err != nil {
			return err
		}
		return handle(s, w, r)
	}
}

// plainErrors answers errors in plain text, as WebSub asks, and keeps the daemon's own troubles from strangers.
func plainErrors(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := handle(w, r); err != nil {
			status, text := server.Status(w, err), err.Error()
			if status >= 500 && !fault.Is(err, fault.Overloaded) {
				text = "the hub cannot take this request now; try again later"
			}
			http.Error(w, text, status)
		}
		return nil
	}
}

func (f *Feature) hub(s *service, w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return fault.New(fault.Method, "this is a WebSub hub; POST it a form with hub.mode")
	}
	body, err := f.daemon.PublicBodies.ReadUpTo(w, r, maxForm)
	if err != nil {
		return err
	}
	defer body.Release()
	form, err := parseForm(r.Header.Get("Content-Type"), body.Bytes, r.URL.RawQuery)
	if err != nil {
		return err
	}
	status := http.StatusAccepted
	switch form.Get("hub.mode") {
	case modeSubscribe, modeUnsubscribe:
		err = s.subscribe(r.Context(), form)
	case modePublish:
		status, err = http.StatusNoContent, s.publish(r.Context(), form)
	default:
		err = fault.New(fault.Invalid,
			"hub.mode must be subscribe, unsubscribe or publish, in a body of type application/x-www-form-urlencoded")
	}
	if err == nil {
		w.WriteHeader(status)
	}
	return err
}

// parseForm returns the body's parameters, and then the query's. PHP's curl sends an array as multipart.
func parseForm(contentType string, body []byte, query string) (url.Values, error) {
	mediaType, params, _ := mime.ParseMediaType(contentType)
	if mediaType == "multipart/form-data" {
		form, err := multipart.NewReader(bytes.NewReader(body), params["boundary"]).ReadForm(2 * maxForm)
		if err != nil {
			return nil, fault.New(fault.Invalid, "the body is not the multipart form that its Content-Type says")
		}
		body = []byte(url.Values(form.Value).Encode())
	}
	form := url.Values{}
	encoded := strings.TrimSpace(strings.TrimPrefix(string(body), "\uFEFF")) + "&" + query
	for pair := range strings.SplitSeq(encoded, "&") {
		name, value, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		name = arraySuffix.ReplaceAllString(name, "")
		// An unknown parameter is ignored, however it is written.
		if !slices.Contains(parameters, name) {
			continue
		}
		value, err := url.QueryUnescape(value)
		if err != nil {
			return nil, fault.New(fault.Invalid, "%s has a %% that is not followed by two hex digits; write it as %%25", name)
		}
		form.Add(name, value)
	}
	return form, nil
}

var (
	parameters = []string{
		"hub.mode", "hub.topic", "hub.url", "hub.callback", "hub.secret", "hub.lease_seconds", "hub.verify_token",
	}
	arraySuffix = regexp.MustCompile(`\[\d*\]$`)
)

func (s *service) subscribe(ctx context.Context, form url.Values) error {
	r := &request{
		terms: terms{Topic: form.Get("hub.topic"), Callback: form.Get("hub.callback")},
		Mode:  form.Get("hub.mode"), VerifyToken: []byte(form.Get("hub.verify_token")),
	}
	for _, name := range []string{"hub.topic", "hub.callback"} {
		if len(slices.Compact(form[name])) > 1 {
			return fault.New(fault.Invalid, "%s is given more than once; send a request for each", name)
		}
	}
	settings := s.settings.Load()
	if err := settings.checkCallback("hub.callback", r.Callback); err != nil {
		return err
	}
	topic, err := settings.listedTopic("hub.topic", r.Topic)
	if r.Mode == modeUnsubscribe && fault.Is(err, fault.Forbidden) { // One may leave a topic that is no longer listed.
		if _, missing := call[any](ctx, s, command{Show: idOf(topic, r.Callback)}); missing == nil {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if len(r.VerifyToken) > maxHeader {
		return fault.New(fault.Invalid, "hub.verify_token is longer than %d bytes", maxHeader)
	}
	if r.Mode == modeSubscribe {
		if err := r.readTerms(form); err != nil {
			return err
		}
	}
	_, err = call[any](ctx, s, command{Request: r})
	return err
}

// readTerms reads the secret and the lease that a subscriber asks for.
func (r *request) readTerms(form url.Values) (err error) {
	r.Secret = []byte(form.Get("hub.secret"))
	if err := checkSecret("hub.secret", r.Secret); err != nil {
		return err
	}
	text := form.Get("hub.lease_seconds")
	if text == "" {
		return nil
	}
	r.LeaseSeconds, err = strconv.ParseUint(text, 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return fault.New(fault.Invalid, "hub.lease_seconds must be a whole number of seconds")
	}
	return nil
}

func checkSecret(param string, secret []byte) error {
	if len(secret) > maxSecret {
		return fault.New(fault.Invalid, "%s must be shorter than %d bytes", param, maxSecret+1)
	}
	return nil
}

func (s *service) publish(ctx context.Context, form url.Values) error {
	count := len(form["hub.url"]) + len(form["hub.topic"])
	if count == 0 {
		return fault.New(fault.Invalid, "hub.url or hub.topic is missing")
	}
	if count > maxPingURLs {
		return fault.New(fault.Invalid, "hub.url and hub.topic may be given at most %d times", maxPingURLs)
	}
	settings := s.settings.Load()
	var topics []string
	wildcards := 0
	for _, param := range []string{"hub.url", "hub.topic"} {
		for _, value := range form[param] {
			if strings.Contains(value, "*") {
				wildcards++
			}
			if wildcards > maxWildcards {
				return fault.New(fault.Invalid, "%s may have a * in at most %d of its values", param, maxWildcards)
			}
			topic, err := settings.pingedTopic(param, value)
			if err != nil {
				return err
			}
			topics = append(topics, topic)
		}
	}
	if _, err := call[any](ctx, s, command{Ping: topics}); err != nil {
		return err
	}
	s.metrics.pings.Inc()
	return nil
}

// pingedTopic is listedTopic for a URL that may have wildcards.
func (s *settings) pingedTopic(param, value string) (string, error) {
	topic, err := parseTopic(param, value)
	prefix, _, wild := strings.Cut(topic, "*")
	mayMatch := func(p glob.Pattern) bool {
		return strings.HasPrefix(prefix, p.Prefix()) || strings.HasPrefix(p.Prefix(), prefix)
	}
	switch {
	case wildHost(value):
		err = fault.New(fault.Invalid, "%s may have a * in its path only, not in its scheme or host", param)
	case err != nil:
	case !isURL(topic):
		err = fault.New(fault.Invalid,
			"%s must be an http or https URL; other topics get their content through POST /topics", param)
	case wild && !slices.ContainsFunc(s.topics, mayMatch), !wild && !s.lists(topic):
		err = errUnlisted(param)
	}
	return topic, err
}

func (f *Feature) push(s *service, w http.ResponseWriter, r *http.Request) error {
	topic, err := parseTopic("?topic", r.URL.Query().Get("topic"))
	if err != nil {
		return err
	}
	if err := server.CallerOf(w).Allow(auth.Publish, topic); err != nil {
		return err
	}
	if !s.settings.Load().lists(topic) {
		return errUnlisted("?topic")
	}
	header, err := contentHeader(r.Header, "Content-Type")
	if err != nil {
		return err
	}
	body, err := f.daemon.Bodies.ReadUpTo(w, r, maxContent)
	if err != nil {
		return err
	}
	defer body.Release()
	if err := s.appendUpdate(topic, header, body.Bytes, false); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

const counterImage = `<svg xmlns="http://www.w3.org/2000/svg" width="%[2]d" height="20" ` +
	`role="img" aria-label="subscribers: %[1]s">` +
	`<rect width="%[2]d" height="20" rx="3" fill="#1a6fb5"/>` +
	`<path d="M3 0h75v20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3" fill="#444"/>` +
	`<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">` +
	`<text x="39" y="14">subscribers</text><text x="%[3]d" y="14">%[1]s</text></g></svg>` + "\n"

func (s *service) counter(w http.ResponseWriter, r *http.Request) error {
	topic, err := parseTopic("?topic", r.URL.Query().Get("topic"))
	if err != nil {
		return err
	}
	count, err := call[int64](r.Context(), s, command{Count: topic})
	if err != nil {
		return err
	}
	text := humanize.Comma(count)
	width := 14 + 7*len(text)
	w.Header().Set("Content-Type", "image/svg+xml")
	w.Header().Set("Cache-Control", "max-age=60")
	_, _ = fmt.Fprintf(w, counterImage, text, 78+width, 78+width/2) // The caller has gone.
	return nil
}
