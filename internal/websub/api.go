package websub

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/fault"
	"github.com/bulkhub/bulkhub/internal/web"
)

// apiRoutes are there even while the hub is off, to say so. Package ctl has their types.
func (f *Feature) apiRoutes() []web.Route {
	relay := func(pattern string, parse func(*settings, http.ResponseWriter, *http.Request) (command, error)) web.Route {
		return web.Route{Pattern: pattern, Handle: f.with(func(s *service, w http.ResponseWriter, r *http.Request) error {
			c, err := parse(s.settings.Load(), w, r)
			if err != nil {
				return err
			}
			reply, err := call[json.RawMessage](r.Context(), s, c)
			if err == nil {
				w.Header().Set("Cache-Control", "no-store")
				web.WriteJSON(w, http.StatusOK, reply)
			}
			return err
		})}
	}
	return []web.Route{
		relay("GET /api/websub", func(*settings, http.ResponseWriter, *http.Request) (command, error) {
			return command{Summary: true}, nil
		}),
		relay("GET /api/websub/subscribers", parseList),
		relay("POST /api/websub/subscribers", f.parseAdd),
		relay("GET /api/websub/subscribers/{id}", func(_ *settings, _ http.ResponseWriter, r *http.Request) (command, error) {
			return command{Show: r.PathValue("id")}, nil
		}),
		relay("DELETE /api/websub/subscribers/{id}", func(_ *settings, _ http.ResponseWriter, r *http.Request) (command, error) {
			return command{Delete: r.PathValue("id")}, nil
		}),
	}
}

func parseList(_ *settings, _ http.ResponseWriter, r *http.Request) (c command, err error) {
	query := r.URL.Query()
	q := &ctl.SubscriberQuery{Topic: canonical(query.Get("topic")), After: query.Get("after")}
	if q.Limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), "100")); err != nil || q.Limit < 1 || q.Limit > ctl.MaxSubscriberPage {
		return c, fault.New(fault.Invalid, "limit must be a whole number from 1 to %d", ctl.MaxSubscriberPage)
	}
	if q.Failing, err = strconv.ParseBool(cmp.Or(query.Get("failing"), "false")); err != nil {
		return c, fault.New(fault.Invalid, "failing must be true or false")
	}
	return command{List: q}, nil
}

func (f *Feature) parseAdd(settings *settings, w http.ResponseWriter, r *http.Request) (c command, err error) {
	body, err := f.daemon.Bodies.ReadUpTo(w, r, maxForm)
	if err != nil {
		return c, err
	}
	defer body.Release()
	var in ctl.NewSubscriber
	decoder := json.NewDecoder(bytes.NewReader(body.Bytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		return c, fault.New(fault.Invalid, "the body must be a JSON object with topic and callback: %v", err)
	}
	now := time.Now().UTC()
	sub := &subscription{
		terms:     terms{Topic: in.Topic, Callback: in.Callback, Secret: []byte(in.Secret)},
		Signature: in.Signature, Created: now, Expires: cmp.Or(in.Expires.UTC(), now.Add(settings.Lease.Default)),
	}
	_, err = settings.listedTopic("topic", in.Topic)
	switch err = cmp.Or(err, settings.checkCallback("callback", in.Callback), checkSecret("secret", sub.Secret)); {
	case err != nil:
	case in.Signature != "" && hashes[in.Signature] == nil:
		err = fault.New(fault.Invalid, "signature must be sha1, sha256, sha384 or sha512")
	case !sub.Expires.After(now):
		err = fault.New(fault.Invalid, "expires is in the past")
	}
	return command{Add: sub}, err
}
