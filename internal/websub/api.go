package websub

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
)

// apiRoutes are there even while the hub is off, to say so. Package ctl has their types.
func (f *Feature) apiRoutes() []server.Route {
	relay := func(pattern string, parse func(*settings, *http.Request) (command, error)) server.Route {
		handle := func(s *service, w http.ResponseWriter, r *http.Request) error {
			c, err := parse(s.settings.Load(), r)
			if err != nil {
				return err
			}
			reply, err := call[json.RawMessage](r.Context(), s, c)
			return server.Reply(w, reply, err)
		}
		return server.Route{Pattern: pattern, Handle: f.with(handle)}
	}
	return []server.Route{
		relay("GET /api/websub", func(*settings, *http.Request) (command, error) {
			return command{Summary: true}, nil
		}),
		relay("GET /api/websub/subscribers", parseList),
		relay("POST /api/websub/subscribers", parseAdd),
		relay("GET /api/websub/subscribers/{id}", func(_ *settings, r *http.Request) (command, error) {
			return command{Show: r.PathValue("id")}, nil
		}),
		relay("POST /api/websub/subscribers/{id}/resend", func(_ *settings, r *http.Request) (command, error) {
			return command{Resend: r.PathValue("id")}, nil
		}),
		relay("DELETE /api/websub/subscribers/{id}", func(_ *settings, r *http.Request) (command, error) {
			return command{Delete: r.PathValue("id")}, nil
		}),
	}
}

func parseList(_ *settings, r *http.Request) (c command, err error) {
	query := r.URL.Query()
	q := &ctl.SubscriberQuery{Topic: canonical(query.Get("topic")), Match: query.Get("match"), After: query.Get("after")}
	q.Limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil || q.Limit < 1 || q.Limit > ctl.MaxSubscriberPage {
		return c, fault.New(fault.Invalid, "limit must be a whole number from 1 to %d", ctl.MaxSubscriberPage)
	}
	for name, flag := range map[string]*bool{"failing": &q.Failing, "topic_failing": &q.TopicFailing} {
		*flag, err = strconv.ParseBool(cmp.Or(query.Get(name), "false"))
		if err != nil {
			return c, fault.New(fault.Invalid, "%s must be true or false", name)
		}
	}
	return command{List: q}, nil
}

func parseAdd(settings *settings, r *http.Request) (c command, err error) {
	var in ctl.NewSubscriber
	if err := server.ReadJSON(r, maxForm, &in); err != nil {
		return c, err
	}
	now := time.Now().UTC()
	sub := &subscription{
		terms:     terms{Topic: in.Topic, Callback: in.Callback, Secret: []byte(in.Secret)},
		Signature: in.Signature, Created: now,
	}
	if !in.Expires.Never {
		sub.Expires = cmp.Or(in.Expires.At.UTC(), now.Add(settings.Lease.Default))
	}
	_, err = settings.listedTopic("topic", in.Topic)
	err = cmp.Or(err, settings.checkCallback("callback", in.Callback), checkSecret("secret", sub.Secret))
	switch {
	case err != nil:
		return c, err
	case in.Signature != "" && hashes[in.Signature] == nil:
		return c, fault.New(fault.Invalid, "signature must be sha1, sha256, sha384 or sha512")
	case sub.endedBy(now):
		return c, fault.New(fault.Invalid, "expires is in the past")
	}
	return command{Add: sub}, nil
}
