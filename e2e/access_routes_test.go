package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// documentedOperations returns "METHOD PATH" for each operation of the OpenAPI file.
func documentedOperations(t *testing.T) []string {
	t.Helper()
	var api struct {
		Paths map[string]map[string]yaml.Node
	}
	data, err := os.ReadFile("../docs/openapi.yaml")
	if err == nil {
		err = yaml.Unmarshal(data, &api)
	}
	if err != nil || len(api.Paths) == 0 {
		t.Fatalf("cannot read the OpenAPI file: %v", err)
	}
	var operations []string
	for path, item := range api.Paths {
		for _, method := range []string{"get", "head", "post", "put", "patch", "delete"} {
			if _, ok := item[method]; ok {
				operations = append(operations, strings.ToUpper(method)+" "+path)
			}
		}
	}
	slices.Sort(operations)
	return operations
}

var pathParameter = regexp.MustCompile(`\{\w+\}`)

// requestFor returns an operation's method, and its path with name in place of each parameter.
func requestFor(operation, name string) (method, path string) {
	method, path, _ = strings.Cut(operation, " ")
	return method, pathParameter.ReplaceAllString(path, name)
}

func bearer(token string) string { return "Authorization: Bearer " + token }

// everyFeature turns on every route.
const everyFeature = `
public_listen: 127.0.0.1:0
inbox: {}
websub: {url: "http://127.0.0.1/hub", topics: [news]}
`

const oneTokenForEachRight = `
auth:
  publish_token: secret-shared
  tokens:
    - {name: publisher, token: secret-publish, can: [publish]}
    - {name: scraper, token: secret-metrics, can: [metrics]}
    - {name: application, token: secret-register, can: [register]}
    - {name: worker, token: secret-inbox, can: [inbox]}
`

// callerKind makes requests as one kind of caller.
type callerKind struct {
	name string
	kind callers
	// denied is the status at a route that it may not call.
	denied int
	call   func(method, path string) (status int, body string)
}

func callsOver(t *testing.T, url string, headers ...string) func(method, path string) (int, string) {
	return func(method, path string) (int, string) {
		r := testkit.Do(t, method, url+path, "", headers...)
		return r.Status, r.Body
	}
}

func callsOverSocket(t *testing.T, socket string) func(method, path string) (int, string) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial}, CheckRedirect: testkit.Client.CheckRedirect}
	t.Cleanup(client.CloseIdleConnections)
	return func(method, path string) (int, string) {
		request, _ := http.NewRequest(method, "http://hubd"+path, nil)
		response, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
}

func everyKindOfCaller(t *testing.T) []callerKind {
	d := testkit.Start(t, everyFeature+oneTokenForEachRight)
	trusting := testkit.Start(t, everyFeature)
	var signedIn struct{ Session string }
	d.Post("/ui/session", fmt.Sprintf(`{"token":%q}`, d.Token())).Want(200).JSON(&signedIn)
	return []callerKind{
		{"a stranger", stranger, 401, callsOver(t, trusting.URL, "X-Forwarded-For: 192.0.2.1")},
		{"a local program where there are tokens", stranger, 401, callsOver(t, d.URL)},
		{"a wrong token", wrongToken, 401, callsOver(t, d.URL, bearer("secret-wrong"))},
		{"public_listen", publicListener, 404, callsOver(t, d.PublicURL, bearer(d.Token()))},
		{"a local program", localProgram, 401, callsOver(t, trusting.URL)},
		{"publish_token", publishToken, 401, callsOver(t, d.URL, bearer("secret-shared"))},
		{"can: [publish]", canPublish, 403, callsOver(t, d.URL, bearer("secret-publish"))},
		{"can: [metrics]", canMetrics, 403, callsOver(t, d.URL, bearer("secret-metrics"))},
		{"can: [register]", canRegister, 403, callsOver(t, d.URL, bearer("secret-register"))},
		{"can: [inbox]", canInbox, 403, callsOver(t, d.URL, bearer("secret-inbox"))},
		{"a dashboard session", dashboardSession, 403, callsOver(t, d.URL, bearer(signedIn.Session))},
		{"the admin token", adminToken, 0, callsOver(t, d.URL, bearer(d.Token()))},
		{"the control socket", controlSocket, 0, callsOverSocket(t, d.Socket)},
	}
}

// denial returns the status with which a caller was kept out, or 0 if the route itself answered.
func denial(status int, body string) int {
	notServedHere := strings.Contains(body, "on this address") || strings.Contains(body, "this path takes")
	switch {
	case strings.HasPrefix(body, "<!doctype html>"): // The dashboard's sign-in page, which comes with a 401.
		return 0
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return status
	case notServedHere:
		return http.StatusNotFound
	}
	return 0
}

func checkOperation(t *testing.T, kinds []callerKind, operation, name string, allowed callers) {
	t.Helper()
	method, path := requestFor(operation, name)
	for _, caller := range kinds {
		want := 0
		if allowed&caller.kind == 0 {
			want = caller.denied
		}
		status, body := caller.call(method, path)
		if denial(status, body) != want {
			t.Errorf("%s %s by %s: want the denial %d, got %d %.200s", method, path, caller.name, want, status, body)
		}
	}
}

func TestEveryRouteAsEveryKindOfCaller(t *testing.T) {
	t.Parallel()
	kinds := everyKindOfCaller(t)
	unused := maps.Clone(whoMayCall)
	for _, operation := range documentedOperations(t) {
		allowed, hasRow := whoMayCall[operation]
		delete(unused, operation)
		if !hasRow {
			t.Errorf("%s has no row in whoMayCall: decide who may call it", operation)
			continue
		}
		// Nothing is named "absent", so a command that is let in changes nothing.
		checkOperation(t, kinds, operation, "absent", allowed)
		if slices.Contains(openWithASecretID, operation) {
			allowed = anyone
		}
		checkOperation(t, kinds, operation, "5f0c2a1e-8d3b-4c7a-9e61-0b2d4f6a8c13", allowed)
	}
	for operation := range unused {
		t.Errorf("whoMayCall has %s, which the OpenAPI file lacks", operation)
	}
}
