package shape_test

import (
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/shape"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func compile(t testing.TB, settings schema.Shape) *shape.Shaper {
	t.Helper()
	s, err := shape.New(settings)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// edit shapes one JSON event, and checks that the original stays as it was.
func edit(t *testing.T, settings schema.Shape, document string) string {
	t.Helper()
	items := []queue.Item{{Kind: queue.JSON, Data: []byte(document)}}
	result := compile(t, settings).Apply(new(shape.Workspace), items)
	if string(items[0].Data) != document {
		t.Fatalf("the original %s became %s", document, items[0].Data)
	}
	return string(result.Items[0].Data)
}

var removals = []struct{ paths, document, want string }{
	{"a", `{"a":1}`, `{}`},
	{"a", `{"a":1,"b":1.50,"c":"\u00e9"}`, `{"b":1.50,"c":"\u00e9"}`},
	{"a", `{ "b" : 1 , "a" : [1,{"x":"]"}] , "c" : 2 }`, `{ "b" : 1 , "c" : 2 }`},
	{"a", `{"a":1,"a":2,"b":3,"\u0061":4}`, `{"b":3}`},
	{"a", `{"ab":1,"b":{"a":2}}`, `{"ab":1,"b":{"a":2}}`},
	{"a", `[{"a":1},[{"a":2,"b":3}],"a"]`, `[{},[{"b":3}],"a"]`},
	{"a", `"a"`, `"a"`},
	{"a", `{"a.b":1,"a@c":2,"a_d":3}`, `{"a_d":3}`},
	{"a.b", `{"a":{"b":1,"c":2},"a.b":3,"a":{"b":4},"a@b":5}`, `{"a":{"c":2},"a":{}}`},
	{"a.b.c", `{"a":[{"b.c":1},{"b":[{"c":2}]}],"a.b":{"c":3}}`, `{"a":[{},{"b":[{}]}],"a.b":{}}`},
	{"a[1].b", `{"a":[{"b":0},{"b":1}]}`, `{"a":[{"b":0},{}]}`},
	{"a.0 a.1", `{"a":[0,1,2]}`, `{"a":[2]}`},
	{"a.b c a.d", `{"c":0,"a":{"b":1,"d":2,"e":3}}`, `{"a":{"e":3}}`},
}

func TestRemove(t *testing.T) {
	for _, c := range removals {
		if got := edit(t, schema.Shape{Remove: strings.Fields(c.paths)}, c.document); got != c.want {
			t.Errorf("%s without %s is %s, want %s", c.document, c.paths, got, c.want)
		}
	}
	if got := shape.Without([]byte(`{"_id":1,"a":2}`), field.MustParse("_id")); string(got) != `{"a":2}` {
		t.Errorf("Without gave %s", got)
	}
}

func TestSet(t *testing.T) {
	for _, c := range []struct{ path, document, want string }{
		{"a", `{}`, `{"a":[7]}`},
		{"a", `{"b":1.0}`, `{"b":1.0,"a":[7]}`},
		{"a", `{"a":{"x":1},"b":2,"\u0061":3}`, `{"a":[7],"b":2,"\u0061":[7]}`},
		{"a", `[{}]`, `[{}]`},
		{"a.b", `{"c":1}`, `{"c":1,"a":{"b":[7]}}`},
		{"a.b", `{"a":{"x":1},"c":1}`, `{"a":{"x":1,"b":[7]},"c":1}`},
		{"a.b", `{"a":{},"a.b":1}`, `{"a":{},"a.b":[7]}`},
		{"a.b", `{"a":"text"}`, `{"a":"text","a.b":[7]}`},
		{"a.b.c", `{"a.b":{}}`, `{"a.b":{"c":[7]}}`},
		{"a[1].b", `{"a":[{},{}]}`, `{"a":[{},{"b":[7]}]}`},
		{`$['a"b']`, `{}`, `{"a\"b":[7]}`},
	} {
		settings := schema.Shape{Set: schema.Constants{c.path: []byte("[\n 7\n]")}}
		if got := edit(t, settings, c.document); got != c.want {
			t.Errorf("%s with %s set is %s, want %s", c.document, c.path, got, c.want)
		}
	}
}

var usual = schema.Shape{
	Where:  `level != "debug" && password != "drop"`,
	Remove: []string{"password", "env"},
	Set:    schema.Constants{"env": []byte(`"prod"`), "level": []byte(`"debug"`)},
}

func TestKindsOfItems(t *testing.T) {
	const index, update = "{\"index\":{}}\n", "{\"update\":{\"_id\":\"1\"}}\n"
	cases := []struct {
		kind                queue.Kind
		data, want, removed string
	}{
		{queue.JSON, `{"level":"debug"}`, ``, `{"level":"debug"}`},
		{queue.JSON, `{"password":"drop"}`, ``, `{}`},
		{queue.JSON, `{"env":1,"password":2,"a":3}`, `{"a":3,"env":"prod","level":"debug"}`, `{"a":3}`},
		{queue.Action, index + `{"level":"debug"}`, ``, index + `{"level":"debug"}`},
		{queue.Action, index + `{"password":1}`, index + `{"env":"prod","level":"debug"}`, index + `{}`},
		{queue.Action, `{"delete":{"_id":"1"}}`, `{"delete":{"_id":"1"}}`, `{"delete":{"_id":"1"}}`},
		{
			queue.Action,
			update + `{"doc":{"level":"debug","password":1},"upsert":{"password":2},"level":"debug"}`,
			update + `{"doc":{"level":"debug"},"upsert":{},"level":"debug"}`,
			update + `{"doc":{"level":"debug"},"upsert":{},"level":"debug"}`,
		},
		{queue.Raw, `{"level":"debug"`, `{"level":"debug"`, `{"level":"debug"`},
	}
	var items []queue.Item
	var want, wantRemoved []string
	for _, c := range cases {
		items = append(items, queue.Item{Kind: c.kind, Data: []byte(c.data)})
		wantRemoved = append(wantRemoved, c.removed)
		if c.want != "" {
			want = append(want, c.want)
		}
	}
	var workspace shape.Workspace
	check := func(s *shape.Shaper, want []string) {
		t.Helper()
		result := s.Apply(&workspace, items)
		var got []string
		for _, item := range result.Items {
			got = append(got, string(item.Data))
		}
		if strings.Join(got, " ") != strings.Join(want, " ") || result.Filtered != len(items)-len(want) {
			t.Errorf("got %q and %d filtered\nwant %q", got, result.Filtered, want)
		}
	}
	s := compile(t, usual)
	check(s, want)
	check(s.RemoveOnly(), wantRemoved)
	if allocations := testing.AllocsPerRun(5, func() { s.Apply(&workspace, items) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestAnErrorKeepsTheEventAndStillCleansIt(t *testing.T) {
	s := compile(t, schema.Shape{Where: "len(n) > 1", Remove: []string{"n"}})
	result := s.Apply(new(shape.Workspace), []queue.Item{{Kind: queue.JSON, Data: []byte(`{"n":1}`)}})
	if result.Errors != 1 || result.Filtered != 0 || len(result.Items) != 1 || string(result.Items[0].Data) != "{}" {
		t.Errorf("got %+v", result)
	}
}

func TestNoSettingsNoShaper(t *testing.T) {
	if s := compile(t, schema.Shape{}); s != nil {
		t.Error("empty settings gave a Shaper")
	}
	if s := compile(t, schema.Shape{Where: "a"}).RemoveOnly(); s != nil {
		t.Error("settings with no remove gave a Shaper that removes")
	}
}

func BenchmarkApply(b *testing.B) {
	const head = `{"@timestamp":"2027-01-02T10:00:00.000Z","level":"info","service":"checkout","host":"web-12",` +
		`"user":{"id":4711,"password":"hunter2"},"status":200,"took":12.5,"message":"`
	s := compile(b, schema.Shape{
		Where:  `level != "debug"`,
		Remove: []string{"user.password"},
		Set:    schema.Constants{"env": []byte(`"prod"`)},
	})
	for name, length := range map[string]int{"small": 180, "large": 10000} {
		b.Run(name, func(b *testing.B) {
			items := []queue.Item{{Kind: queue.JSON, Data: []byte(head + strings.Repeat("x", length) + `"}`)}}
			var workspace shape.Workspace
			b.SetBytes(int64(len(items[0].Data)))
			for b.Loop() {
				s.Apply(&workspace, items)
			}
		})
	}
}
