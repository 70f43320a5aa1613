package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const twoTeams = `
auth:
  allow_networks: [127.0.0.1]
  tokens:
    - {name: team-a, token: secret-a, can: &all [publish, metrics, register, inbox], ids: ["team-a-*"]}
    - {name: team-b, token: secret-b, can: *all, ids: ["team-b-*"]}
queues:
  - {id: team-a-x, url: "%[1]s", format: elasticsearch, index: team-a-x, indices: ["team-a-*"]}
  - {id: team-b-x, url: "%[1]s", format: elasticsearch, index: team-b-x, subscribe: {type: team-b-x}}
endpoints:
  - {id: team-b-x, type: team-b-x}
inbox: {}
websub: {url: "http://127.0.0.1/hub", topics: [team-a-x, team-b-x]}
`

// teams is a daemon on which team B has one of everything, most of it named team-b-x.
type teams struct {
	*testkit.Daemon
	t    *testing.T
	sink *testkit.Sink
}

func startTeams(t *testing.T) teams {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(testkit.Bulk(nil))
	d := teams{testkit.Start(t, fmt.Sprintf(twoTeams, sink.URL)), t, sink}
	d.as("b", "PUT", "/subscription/team-b-hook", d.subscription(`"team-b-x"`)).Want(200)
	d.Post("/hooks/team-b-x", "private to b").Want(200)
	return d
}

func (d teams) as(team, method, path, body string) testkit.Response {
	d.t.Helper()
	return testkit.Do(d.t, method, d.URL+path, body, bearer("secret-"+team))
}

func (d teams) subscription(types string) string {
	return fmt.Sprintf(`{"type":%s,"handler":{"name":"pass-through","config":{"callback":%q}}}`, types, d.sink.URL)
}

func TestATeamCannotWriteToAnother(t *testing.T) {
	d := startTeams(t)
	const action = "{\"create\":{}}\n{}\n"
	for operation, allowed := range whoMayCall {
		if allowed&canPublish == 0 || allowed&stranger != 0 {
			continue
		}
		// A name that does not exist is refused alike, so the answer gives no name away.
		for _, name := range []string{"team-b-x", "team-b-hook", "team-b-absent"} {
			method, path := requestFor(operation, name)
			path += map[string]string{"/publish": "?type=" + name, "/topics": "?topic=" + name}[path]
			r := d.as("a", method, path, action)
			if r.Status != 403 && !strings.Contains(r.Body, "hubd takes logs only") {
				t.Errorf("%s %s: %d %s", method, path, r.Status, r.Body)
			}
		}
	}
	d.as("a", "POST", "/queues/team-a-x%2F..%2Fteam-b-x", "{}").Want(404)
	d.as("a", "POST", "/queues/team-a-x/team-b-x/_bulk", action).Want(200, `"status":403`)
	d.as("a", "POST", "/queues/team-a-x/_bulk", `{"delete":{"_index":"team-b-x","_id":"1"}}`+"\n").
		Want(200, `"status":403`)

	d.as("a", "POST", "/queues/team-a-x", "{}").Want(202)
	d.as("a", "POST", "/topics?topic=team-a-x", "{}").Want(204)
	awaitSeries(t, d.Daemon, map[string]float64{
		`items_published_total{queue="team-a-x"}`:    1,
		`items_published_total{queue="team-b-x"}`:    0,
		`items_published_total{queue="team-b-hook"}`: 0,
	})
}

func TestATeamCannotSubscribeToAnotherOrTouchItsSubscriptions(t *testing.T) {
	d := startTeams(t)
	for _, types := range []string{`"team-b-x"`, `"*"`, `"team-*"`, `"team-a*"`, `["team-a-x","team-b-x"]`} {
		d.as("a", "POST", "/subscription", d.subscription(types)).Want(403)
		d.as("a", "PUT", "/subscription/team-a-hook", d.subscription(types)).Want(403)
	}
	own := d.subscription(`"team-a-*"`)
	d.as("a", "PUT", "/subscription/team-a-hook", own).Want(200)
	for _, id := range []string{"team-b-hook", "TEAM-B-HOOK", "team-b-x"} {
		d.as("a", "PUT", "/subscription/"+id, own).Want(409)
		d.as("a", "GET", "/subscription/"+id, "").Want(404)
		d.as("a", "DELETE", "/subscription/"+id, "").Want(404)
	}
	d.as("a", "DELETE", "/endpoint/team-b-x", "").Want(403)
	d.as("a", "POST", "/endpoint", `{"type":"team-b-x"}`).Want(403)
	d.as("b", "GET", "/subscription/team-b-hook", "").Want(200, "team-b-x")
}

func TestATeamCannotSeeOrDeleteAnothersRecords(t *testing.T) {
	d := startTeams(t)
	d.Post("/hooks/team-a-x", "for a").Want(200)
	d.Admin("GET", "/api/inbox/1", "").Want(200, "team-b-x")
	d.as("a", "GET", "/api/inbox/1", "").Want(404)
	d.as("a", "GET", "/api/inbox/2", "").Want(200, "team-a-x")
	for _, request := range [][3]string{
		{"GET", "/api/inbox"},
		{"GET", "/api/inbox?sender=team-b-x"},
		{"GET", "/api/inbox/summary"},
		{"GET", "/subscriptions"},
		{"GET", "/api/subscriptions"},
		{"GET", "/metrics"},
		{"POST", "/api/inbox/claim", `{"limit":10,"lease":"1h"}`},
		{"POST", "/api/inbox/claim", `{"sender":"team-b-x","limit":10,"lease":"1h"}`},
		{"DELETE", "/api/inbox/1"},
		{"POST", "/api/inbox/delete", `{"ids":[1]}`},
		{"POST", "/api/inbox/delete", `{"all":true,"sender":"team-b-x"}`},
		{"POST", "/api/inbox/delete", `{"all":true}`},
	} {
		r := d.as("a", request[0], request[1], request[2])
		if r.Status >= 500 || r.Status < 300 && strings.Contains(r.Body, "team-b") {
			t.Errorf("%v: %d %.500s", request, r.Status, r.Body)
		}
	}
	d.as("a", "GET", "/metrics", "").Want(200, `queue="team-a-x"`)
	d.as("a", "GET", "/api/inbox/2", "").Want(404)
	d.as("b", "POST", "/api/inbox/claim", `{"limit":10,"lease":"1h"}`).Want(200, "team-b-x")
}

func TestATokenIsRotatedWithAnOverlap(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := func(tokens ...string) string {
		text := "auth:\n  allow_networks: [127.0.0.1]\n  tokens:\n"
		for _, token := range tokens {
			text += fmt.Sprintf("  - {name: app, token: secret-%s, can: [publish, register]}\n", token)
		}
		return text + queueConfig(sink.URL, "max_items: 1")
	}
	d := teams{testkit.Start(t, config("old")), t, sink}
	d.as("old", "PUT", "/subscription/s", d.subscription(`"t"`)).Want(200)
	d.as("new", "POST", "/queues/q", "{}").Want(401)

	d.Reload(config("old", "new"))
	d.as("old", "POST", "/queues/q", "{}").Want(202)
	d.Post("/queues/q", "{}", "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte("any:secret-new"))).
		Want(202)

	d.Reload(config("new"))
	d.as("old", "POST", "/queues/q", "{}").Want(401)
	d.Restart()
	d.as("new", "DELETE", "/subscription/s", "").Want(204) // What it registered belongs to the name.
}
