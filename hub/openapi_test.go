package hub

import (
	"cmp"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/schema"
)

const openAPIFile = "../docs/openapi.yaml"

// apiSecurity lists the alternatives that admit a caller. An empty one is a local caller.
type apiSecurity []map[string][]string

type apiOperation struct{ Security *apiSecurity }

type apiPath struct {
	AnyMethod                     bool `yaml:"x-any-method"`
	PublicListen                  bool `yaml:"x-public-listen"`
	Get, Post, Put, Patch, Delete *apiOperation
}

type apiSchema struct {
	Ref        string `yaml:"$ref"`
	Properties map[string]yaml.Node
	AllOf      []apiSchema `yaml:"allOf"`
}

type openAPI struct {
	Security   apiSecurity
	Paths      map[string]apiPath
	Components struct{ Schemas map[string]apiSchema }
}

func readOpenAPI(t *testing.T) (api openAPI) {
	t.Helper()
	data, err := os.ReadFile(openAPIFile)
	if err == nil {
		err = yaml.Unmarshal(data, &api)
	}
	if err != nil {
		t.Fatal(err)
	}
	return api
}

// apiAccess is who may call a route, in the file's terms.
type apiAccess struct {
	Callers      string
	PublicListen bool
}

var apiLevels = map[server.Access]apiAccess{
	server.Control:          {"adminToken", false},
	server.Register:         {"adminToken registerToken", false},
	server.Inbox:            {"adminToken inboxToken", false},
	server.Metrics:          {"adminToken local metricsToken", false},
	server.Publish:          {"adminToken local publishToken", false},
	server.PublishWithToken: {"adminToken publishToken", false},
	server.SignIn:           {"", false},
	server.Public:           {"", true},
}

// callers lists the alternatives by name, in order.
func (security apiSecurity) callers() string {
	var names []string
	for _, alternative := range security {
		names = slices.AppendSeq(names, maps.Keys(alternative))
		if len(alternative) == 0 {
			names = append(names, "local")
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// routes returns the documented access by "METHOD PATH", where the method may be ANY.
func (api openAPI) routes() map[string][]apiAccess {
	routes := map[string][]apiAccess{}
	for path, item := range api.Paths {
		for method, op := range map[string]*apiOperation{
			"GET": item.Get, "POST": item.Post, "PUT": item.Put, "PATCH": item.Patch, "DELETE": item.Delete,
		} {
			if op == nil {
				continue
			}
			if item.AnyMethod {
				method = "ANY"
			}
			name := method + " " + path
			security := cmp.Or(op.Security, &api.Security)
			routes[name] = append(routes[name], apiAccess{security.callers(), item.PublicListen})
		}
	}
	return routes
}

// servedAccess gives a route that depends on its id the callers of a plain id,
// and puts it on public_listen if a secret id is public.
func servedAccess(route server.Route) apiAccess {
	if route.AccessFor == nil {
		return apiLevels[route.Access]
	}
	with := func(id string) apiAccess {
		r := new(http.Request)
		r.SetPathValue("id", id)
		return apiLevels[route.AccessFor(r)]
	}
	return apiAccess{with("plain").Callers, with("5f0c2a1e-8d3b-4c7a-9e61-0b2d4f6a8c13").PublicListen}
}

func routesOfEveryFeature(t *testing.T) []server.Route {
	t.Helper()
	const everything = "inbox:\nwebsub: {url: 'http://127.0.0.1/hub', topics: [advice]}\n"
	config, err := schema.Parse([]byte(everything), filepath.Join(t.TempDir(), "hub.yaml"), schema.Options{})
	if err != nil {
		t.Fatal(err)
	}
	h, err := Open(t.Context(), config, Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = h.Close() }()
	plans, err := h.plan(config)
	if err != nil {
		t.Fatal(err)
	}
	defer plans.abort()
	return plans.routes()
}

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	t.Parallel()
	documented := readOpenAPI(t).routes()
	for _, route := range routesOfEveryFeature(t) {
		name := strings.NewReplacer("{$}", "", "...}", "}").Replace(route.Pattern)
		if strings.HasPrefix(name, "/") {
			name = "ANY " + name
		}
		if documented[name] == nil {
			t.Errorf("%s lacks %s", openAPIFile, name)
		}
		for _, got := range documented[name] {
			if want := servedAccess(route); got != want {
				t.Errorf("%s gives %s to %+v, but it is served to %+v", openAPIFile, name, got, want)
			}
		}
		delete(documented, name)
	}
	for name := range documented {
		t.Errorf("%s has %s, which is not served", openAPIFile, name)
	}
}

func (api openAPI) properties(s apiSchema) []string {
	if s.Ref != "" {
		return api.properties(api.Components.Schemas[strings.TrimPrefix(s.Ref, "#/components/schemas/")])
	}
	names := slices.Collect(maps.Keys(s.Properties))
	for _, part := range s.AllOf {
		names = append(names, api.properties(part)...)
	}
	slices.Sort(names)
	return names
}

func TestOpenAPIHasTheFieldsOfEachType(t *testing.T) {
	t.Parallel()
	api := readOpenAPI(t)
	unchecked := maps.Clone(api.Components.Schemas)
	for _, value := range []any{
		ctl.Error{}, ctl.Count{}, ctl.Token{}, ctl.SignInLink{},
		ctl.Queue{}, ctl.Counters{}, ctl.Subqueue{}, ctl.SubqueueDetail{}, ctl.Failure{},
		ctl.Item{}, ctl.StreamEnd{}, ctl.MoveRequest{}, ctl.Selection{},
		ctl.Result{}, ctl.Summary{}, ctl.Cause{}, ctl.Attempt{},
		ctl.Daemon{}, ctl.Disk{}, ctl.Node{}, ctl.Refusals{}, ctl.Refusal{},
		ctl.Registration{}, ctl.Registered{}, ctl.Endpoint{}, ctl.Subscription{},
		ctl.Record{}, ctl.RecordSelection{}, ctl.InboxSummary{}, ctl.Replayed{},
		ctl.Claim{}, ctl.Renewal{}, ctl.Renewed{},
		ctl.WebSub{}, ctl.Subscriber{}, ctl.SubscriberPage{}, ctl.NewSubscriber{},
	} {
		typ := reflect.TypeOf(value)
		var want []string
		for _, field := range reflect.VisibleFields(typ) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				want = append(want, name)
			}
		}
		slices.Sort(want)
		if got := api.properties(api.Components.Schemas[typ.Name()]); !slices.Equal(got, want) {
			t.Errorf("%s gives %s the properties %v, want %v", openAPIFile, typ.Name(), got, want)
		}
		delete(unchecked, typ.Name())
	}
	for name := range unchecked {
		t.Errorf("the schema %s is held against no type", name)
	}
}
