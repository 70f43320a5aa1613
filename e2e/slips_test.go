package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestAListInAFlagMayHaveSpacesAfterItsCommas(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "queues: [{id: q, subscribe: {type: t, tags: [eu]}, "+heldQueue+"/}]")
	id := d.MustCtl("endpoint", "add", "--type", "t", "--tags", "prod, eu", "--remove", "password, token")
	d.Post("/publish/"+strings.TrimSpace(id), `{"password":1,"token":2,"n":3}`).Want(http.StatusNoContent)
	if got := gjson.Get(d.MustCtl("export", "q", "--json"), "body").Str; got != `{"n":3}` {
		t.Errorf("stored %q", got)
	}
}

func TestAnEmptyShapingFlagIsRefused(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "")
	for _, flag := range []string{"--where", "--remove", "--set"} {
		r := d.Ctl("endpoint", "add", "--type", "t", flag, "")
		if r.Code != 1 || !strings.Contains(r.Stderr, flag+" is empty") {
			t.Errorf("%s: %+v", flag, r)
		}
	}
}

func TestOTLPAtAWrongPathIsToldTheRightOne(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "endpoints: [{id: e, type: t}]\nqueues: [{id: q, format: elasticsearch, "+heldQueue+"/a}]")
	for path, right := range map[string]string{
		"/queues/q/v1/logs/":         "OTLP logs go to /queues/q/v1/logs,",
		"/publish/e/v1/logs/v1/logs": "OTLP logs go to /publish/ID/v1/logs,",
	} {
		d.Post(path, `{"resourceLogs":[]}`).Want(http.StatusBadRequest, right)
	}
}

func TestActionLinesAtAnEndpointAreNotIndexedAsDocuments(t *testing.T) {
	t.Parallel()
	const actions = `{"update":{"_id":"1"}}` + "\n" + `{"doc":{"password":"hunter2"}}` + "\n"
	d := testkit.Start(t, "endpoints: [{id: logs, type: log, remove: [password]}, {id: other, type: other}]\n"+
		"queues: [{id: q, subscribe: {type: log}, format: elasticsearch, "+heldQueue+"/a}]")
	d.Post("/publish/logs", actions).Want(http.StatusBadRequest, "send them to /publish/logs/_bulk")
	d.Admin(http.MethodPost, "/publish?type=log", actions).Want(http.StatusBadRequest, "/publish/{id}/_bulk")
	d.Post("/publish/other", actions).Want(http.StatusNoContent)
	if got := strings.TrimSpace(d.MustCtl("count", "q")); got != "0" {
		t.Errorf("%s items were stored", got)
	}
}
