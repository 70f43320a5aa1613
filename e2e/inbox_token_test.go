package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// A script that sends its token with every request may call /hooks too, which needs none.
func TestInboxNeitherKeepsNorForwardsHubdsOwnTokens(t *testing.T) {
	t.Parallel()
	const vendors = "Bearer the-vendors-own"
	receiver := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("inbox: {senders: {shop: {keep: true, forward: {url: %q}}}}", receiver.URL))
	basic := base64.StdEncoding.EncodeToString([]byte("any:" + d.Token()))
	for _, credential := range []string{"Bearer " + d.Token(), "Basic " + basic, vendors} {
		d.Post("/hooks/shop", "{}", "Authorization: "+credential).Want(http.StatusOK)
	}

	shown := d.Admin(http.MethodGet, "/api/inbox", "").Want(http.StatusOK, vendors).Body
	if strings.Contains(shown, d.Token()) || strings.Contains(shown, basic) {
		t.Errorf("a record holds the admin token: %s", shown)
	}
	var forwarded []string
	for _, request := range receiver.WaitRequests(3) {
		forwarded = append(forwarded, request.Header.Get("Authorization"))
	}
	if want := []string{"", "", vendors}; !slices.Equal(forwarded, want) {
		t.Errorf("the receiver got the credentials %q, want %q", forwarded, want)
	}
}
