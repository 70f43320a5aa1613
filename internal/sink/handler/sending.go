package handlersink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/routing"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/queue"
)

func passThrough(sub *Subscription, config *settings) engine.Spec {
	return sending(sub, config, "callback", http.MethodPost, func(data []byte) ([]byte, error) { return data, nil })
}

func hubotSay(sub *Subscription, config *settings) engine.Spec {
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
	old := gjson.GetBytes(object, name)
	switch {
	case value == "" || old.String() != "":
		return object
	case old.Exists():
		return bytes.Join([][]byte{object[:old.Index], gjson.AppendJSONString(nil, value), object[old.Index+len(old.Raw):]}, nil)
	}
	return bytes.Join([][]byte{object[:len(object)-1], []byte(`,"` + name + `":`), gjson.AppendJSONString(nil, value), []byte("}")}, nil)
}

// sending is a handler that makes one request of each event, once shape has had its say.
func sending(sub *Subscription, config *settings, urlKey, method string, shape func([]byte) ([]byte, error)) engine.Spec {
	method = cmp.Or(strings.ToUpper(config.text("method")), method)
	if method != http.MethodGet && method != http.MethodPost {
		config.report("method", "must be GET or POST")
	}
	q := config.delivery(sub, urlKey)
	if q.SignSecrets != nil && method == http.MethodGet { // A valid signature would then vouch for any query.
		config.report("sign_secret", "signs a request's body, and a GET has none; add method: POST")
	}
	return engine.Spec{Config: q, NewSender: func() (batcher.Sender, error) {
		to, err := httpsink.New(q)
		if err != nil {
			return nil, err
		}
		return &callback{to, method, []string{sub.ID}, shape}, nil
	}}
}

type callback struct {
	to           *httpsink.Sender
	method       string
	subscription []string
	shape        func([]byte) ([]byte, error)
}

var jsonType = []string{"application/json"}

// Send implements batcher.Sender.
func (c *callback) Send(ctx context.Context, items []queue.Item) batcher.Result {
	request, err := c.request(&items[0])
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Rejected, Reason: err.Error()}, Taken: 1}
	}
	result := c.to.Do(ctx, request)
	if request.Query != "" && (result.Status == http.StatusRequestURITooLong || result.Status == http.StatusRequestHeaderFieldsTooLarge) {
		result.Verdict = batcher.TooLarge // Here the query is the body, and no retry would shorten it.
	}
	return result
}

func (c *callback) request(it *queue.Item) (r httpsink.Request, err error) {
	data, err := compact(it.Data)
	if err == nil {
		data, err = c.shape(data)
	}
	if err != nil {
		return r, err
	}
	r = httpsink.Request{Method: c.method, ID: it.ID.String(), Header: http.Header{
		"Accept":                    jsonType,
		"X-Hookhub-Subscription-Id": c.subscription,
		"X-Hookhub-Tags":            {tagsHeader(tagsOf(it))},
		routing.LineageHeader:       {routing.LineageOf(it.Meta).String()},
	}}
	if c.method == http.MethodGet {
		r.Query, err = queryOf(data)
		return r, err
	}
	sum := md5.Sum(data)
	r.Body, r.Header["Content-Type"], r.Header["Content-Md5"] = data, jsonType, []string{base64.StdEncoding.EncodeToString(sum[:])}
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
