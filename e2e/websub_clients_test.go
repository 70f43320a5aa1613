package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// The library subscribes with a secret that it derives, and then verifies with the one it was given.
// It reports a feed only if the signature is right.
const websubNodeSubscriber = `
const [library, hub, ...topics] = process.argv.slice(1);
const subscribers = topics.map(topic => {
  const s = require(library).createServer({secret: 'top secret'});
  s.on('listen', () => {
    s.callbackUrl = 'http://127.0.0.1:' + s.server.address().port;
    s.subscribe(topic, hub, err => { if (err) throw err; });
    s.secret = require('crypto').createHmac('sha1', s.secret).update(topic).digest('hex');
  });
  for (const event of ['subscribe', 'unsubscribe']) s.on(event, e => console.log(event + 'd', e.topic));
  s.on('feed', e => {
    console.log('feed', e.topic, e.hub, e.feed.toString());
    s.unsubscribe(topic, hub);
  });
  s.listen(0, '127.0.0.1');
});
`

//nolint:misspell // It reads the backslash in PHP's namespace as an escape.
const websubPHPPublisher = `
require $argv[1];
$publisher = new pubsubhubbub\publisher\Publisher($argv[2]);
exit($publisher->publish_update(array_slice($argv, 3)) ? 0 : 1);
`

func TestWebSubWithOthersClients(t *testing.T) {
	t.Parallel()
	node, nodeLibrary := testkit.Need(t, "node"), testkit.NeedNodeModule(t, "pubsubhubbub")
	php := testkit.Need(t, "php")
	phpLibrary := testkit.NeedFile(t, "/usr/share/php/Pubsubhubbub/Publisher/autoload.php")
	h, feed := startWebSub(t, websubOpen), newWebSubFeed(t, "<feed>news</feed>")
	topics := []string{feed.URL + "/posts", feed.URL + "/comments"}
	direct := []string{"no_proxy=127.0.0.1", "NO_PROXY=127.0.0.1"}

	subscriber := testkit.Command{
		Path: node, Args: append([]string{"-e", websubNodeSubscriber, nodeLibrary, h.URL + "/hub"}, topics...), Env: direct,
	}.Start(t)
	await := func(format string) {
		t.Helper()
		for _, topic := range topics {
			line := fmt.Sprintf(format, topic)
			testkit.Eventually(t, line, func() bool { return strings.Contains(subscriber.Stdout.String(), line) })
		}
	}
	await("subscribed %s")
	published := testkit.Command{
		Path: php, Args: append([]string{"-r", websubPHPPublisher, "--", phpLibrary, h.URL + "/hub"}, topics...), Env: direct,
	}.Run(t)
	if published.Code != 0 {
		t.Fatalf("the publisher failed: %+v", published)
	}
	await("feed %s " + websubURL + " <feed>news</feed>")
	await("unsubscribed %s")
	testkit.EventuallyEqual(t, "the subscribers", 0, func() int { return len(h.subscribers()) })
}
