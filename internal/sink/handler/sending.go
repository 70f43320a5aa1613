package handlersink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/netguard"
	"github.com/bulkhub/bulkhub/internal/ingest"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
)

func passThrough(sub *subscription, config *settings) topology.QueueSpec {
	unchanged := func(event []byte) ([]byte, error) { return event, nil }
	return sending(sub, config, "callback", http.MethodPost, unchanged)
}

func hubotSay(sub *subscription, config *settings) topology.QueueSpec {
	defaults := [][2]string{{"room", config.text("room")}, {"type", config.text("type")}}
	return sending(sub, config, "hubot_url", http.MethodGet, func(data []byte) ([]byte, error) {
		if data[0] != '{' || gjson.GetBytes(data, "message").Type != gjson.String {
			return nil, errors.New(`hubot-say needs an object whose "message" is a string`)
		}
		for _, d := range defaults {
			data = withDefault(data, d[0], d[1])
		}
		return data, nil
	})
}

// withDefault gives a value to a member that is absent, null or empty. The object has other members.
func withDefault(object []byte, name, value string) []byte {
	old, quoted := gjson.GetBytes(object, name), gjson.AppendJSONString(nil, value)
	switch {
	case value == "" || old.String() != "":
		return object
	case old.Exists():
		return slices.Concat(object[:old.Index], quoted, object[old.Index+len(old.Raw):])
	}
	return slices.Concat(object[:len(object)-1], []byte(`,"`+name+`":`), quoted, []byte("}"))
}

// prepareFunc returns what is sent for an event, or why nothing can be.
type prepareFunc func(event []byte) ([]byte, error)

// sending is a handler that makes one request of each event.
func sending(sub *subscription, config *settings, urlKey, method string, prepare prepareFunc) topology.QueueSpec {
	method = cmp.Or(strings.ToUpper(config.text("method")), method)
	if method != http.MethodGet && method != http.MethodPost {
		config.report("method", "must be GET or POST")
	}
	q := config.delivery(sub, urlKey)
	if q.SignSecrets != nil && method == http.MethodGet { // A valid signature would then vouch for any query.
		config.report("sign_secret", "signs a request's body, and a GET has none; add method: POST")
	}
	var dial httpsink.DialFunc
	if sub.guard != nil {
		dial = sub.dialPublic
	}
	return topology.QueueSpec{Settings: q, NewSender: func(string) (batcher.Sender, error) {
		to, err := httpsink.NewDialing(q, dial)
		if err != nil {
			return nil, err
		}
		return &callback{to: to, sub: sub, idHeader: []string{sub.ID}, method: method, prepare: prepare}, nil
	}}
}

// dialPublic dials through the subscription's guard, and says how to allow an address that it refuses.
func (s *subscription) dialPublic(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.guard.Dial(ctx, network, address)
	if errors.Is(err, netguard.ErrRefused) {
		err = fmt.Errorf("%w; list its network in auth.allow_networks to let tokens call it", err)
	}
	return conn, err
}

type callback struct {
	to       *httpsink.Sender
	sub      *subscription
	idHeader []string
	method   string
	prepare  prepareFunc
}

var jsonType = []string{"application/json"}

// Send implements batcher.Sender.
func (c *callback) Send(ctx context.Context, items []queue.Item) batcher.Result {
	request, err := c.request(&items[0])
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Rejected, Reason: err.Error()}, Taken: 1}
	}
	result := c.to.Do(ctx, request)
	tooLong := result.Status == http.StatusRequestURITooLong || result.Status == http.StatusRequestHeaderFieldsTooLarge
	if tooLong && request.Query != "" {
		result.Verdict = batcher.TooLarge // Here the query is the body, and no retry would shorten it.
	}
	return result
}

func (c *callback) request(it *queue.Item) (r httpsink.Request, err error) {
	data, err := compact(it.Data)
	if err == nil {
		data, err = c.prepare(data)
	}
	if err != nil {
		return r, err
	}
	r = httpsink.Request{Method: c.method, ID: it.ID.String(), Header: http.Header{
		"Accept":                    jsonType,
		"X-Hookhub-Subscription-Id": c.idHeader,
		"X-Bulkhub-Type":            {c.sub.typeOf(it)},
		"X-Hookhub-Tags":            {tagsHeader(tagsOf(it))},
		ingest.LineageHeader:        {ingest.LineageOf(it.Meta).String()},
	}}
	if c.method == http.MethodGet {
		r.Query, err = queryOf(data)
		return r, err
	}
	sum := md5.Sum(data)
	r.Body = data
	r.Header["Content-Type"] = jsonType
	r.Header["Content-Md5"] = []string{base64.StdEncoding.EncodeToString(sum[:])}
	return r, nil
}

// Close implements io.Closer.
func (c *callback) Close() error { return c.to.Close() }

// compact checks that data is JSON, and returns a copy with no white space between its tokens.
func compact(data []byte) ([]byte, error) {
	var out bytes.Buffer
	if err := json.Compact(&out, data); err != nil {
		return nil, errors.New("the event is not one JSON value: " + err.Error())
	}
	return out.Bytes(), nil
}

// typeOf returns an event's type. One that was published straight to the queue has the subscription's.
func (s *subscription) typeOf(it *queue.Item) string {
	if it.Meta != nil && it.Meta.Type != "" {
		return it.Meta.Type
	}
	return s.Type.First()
}

func tagsOf(it *queue.Item) []string {
	if it.Meta == nil {
		return nil
	}
	return it.Meta.Tags
}

// tagsHeader does not rely on where the tags were checked: a line break would fail every attempt.
// A script may make a tag of an event's text, so a comma in one is escaped, or it would read as two.
func tagsHeader(tags []string) string {
	var header strings.Builder
	for i, tag := range tags {
		if i > 0 {
			header.WriteByte(',')
		}
		for _, r := range tag {
			switch {
			case r == ',':
				header.WriteString("%2C")
			case unicode.IsControl(r):
				header.WriteByte(' ')
			default:
				header.WriteRune(r)
			}
		}
	}
	return header.String()
}
