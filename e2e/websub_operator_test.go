package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestWebSubRepeatsTheVerifyToken(t *testing.T) {
	t.Parallel()
	h, callback := startWebSub(t, websubOpen), newWebSubCallback(t)
	for i, mode := range []string{"subscribe", "unsubscribe"} {
		h.ask(mode, "advice", callback.URL, "hub.verify_token", "a&b "+mode)
		got := callback.await(http.MethodGet, i+1)[i].URL.Query().Get("hub.verify_token")
		websubEqual(t, "the token", got, "a&b "+mode)
	}
	h.form("hub.mode", "subscribe", "hub.topic", "advice", "hub.callback", callback.URL,
		"hub.verify_token", strings.Repeat("x", 1025)).Want(http.StatusBadRequest, "hub.verify_token")
}

func TestWebSubKeepsASubscriberThatNeverExpires(t *testing.T) {
	t.Parallel()
	h, callback := startWebSub(t, websubOpen+", lease: {min: 1s, default: 1s}"), newWebSubCallback(t)
	id := h.MustCtl("websub", "add", "--topic", "advice", "--callback", callback.URL, "--expires", "never")
	h.MustCtl("websub", "add", "--topic", "advice", "--callback", callback.URL+"/leased")
	h.WaitLog("lease has lapsed")
	h.Crash()
	h.push("advice", "x")
	callback.want("x")
	websubEqual(t, "never", strings.Contains(h.MustCtl("websub", "show", id), "expires: never"), true)
}

func TestWebSubResendsTheLatestContentToOneSubscriber(t *testing.T) {
	t.Parallel()
	h, one, other := startWebSub(t, websubOpen), newWebSubCallback(t), newWebSubCallback(t)
	id := h.MustCtl("websub", "add", "--topic", "advice", "--callback", one.URL)
	h.subscribe("advice", other.URL)
	resend := "/api/websub/subscribers/" + id + "/resend"
	h.Admin(http.MethodPost, resend, "").Want(http.StatusConflict, "no content")
	h.push("advice", "1")
	h.push("advice", "2")
	h.rest()
	h.MustCtl("websub", "resend", id)
	h.Restart()
	h.MustCtl("websub", "resend", id)
	one.Script(testkit.Reply{Status: http.StatusTeapot})
	h.Admin(http.MethodPost, resend, "").Want(http.StatusConflict, "HTTP 418")
	h.push("advice", "3")
	one.want("1", "2", "2", "2", "3")
	other.want("1", "2", "3")
	websubEqual(t, "the type", one.got(http.MethodPost)[3].Header.Get("Content-Type"), "text/plain")
}

func TestWebSubWarnsOfATopicThatLeadsElsewhere(t *testing.T) {
	t.Parallel()
	const content = `<feed><link rel="hub" href="https://old.example.org/"/><link rel="self" href="/other"/></feed>`
	h, callback, feed := startWebSub(t, websubOpen), newWebSubCallback(t), newWebSubFeed(t, content)
	id := h.MustCtl("websub", "add", "--topic", feed.URL+"/feed", "--callback", callback.URL)
	h.ping(feed.URL + "/feed")
	h.rest()
	h.Restart()
	shown := h.MustCtl("websub", "show", id)
	for _, want := range []string{"another hub, https://old.example.org/", "another self URL, " + feed.URL + "/other"} {
		websubEqual(t, want+" in "+shown, strings.Contains(shown, want), true)
	}
	h.MustCtl("websub", "resend", id)
	callback.want(content, content)

	feed.set("", `<feed><link rel="hub" href="`+websubURL+`"/></feed>`)
	h.ping(feed.URL + "/feed")
	h.rest()
	websubEqual(t, "the warning", h.subscribers()[0].Warning, "")

	feed.SetStatus(http.StatusNotFound)
	h.ping(feed.URL + "/feed")
	testkit.EventuallyEqual(t, "the failing topics", 1, func() int { return h.summary().FailingTopics })
	h.Admin(http.MethodGet, "/api/websub/subscribers?topic_failing=true&match=FEED", "").Want(http.StatusOK, id)
}

func TestWebSubTakesATokensPushOnlyForItsTopics(t *testing.T) {
	t.Parallel()
	const token = "token-of-team-a-0123456789"
	d := testkit.Start(t, "auth: {tokens: [{name: a, token: "+token+", can: [publish], ids: ['a-*']}]}\n"+
		websubConfig(websubOpen))
	d.Post("/topics?topic=a-news", "x", "Authorization: Bearer "+token).Want(http.StatusNoContent)
	d.Post("/topics?topic=b-news", "x", "Authorization: Bearer "+token).Want(http.StatusForbidden)
}
