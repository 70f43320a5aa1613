package selection

import (
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

var now = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func item(n int, age time.Duration, kind queue.Kind, data, reason string) queue.Item {
	it := queue.Item{ID: queue.ID{N: uint64(n)}, Time: now.Add(-age).UnixNano(), Kind: kind, Data: []byte(data)}
	if reason != "" {
		it.Meta = &queue.Meta{Rejection: &queue.Rejection{Time: now.Add(-age), Status: 400, Reason: reason}}
	}
	return it
}

func TestSelectionPicksItems(t *testing.T) {
	items := []queue.Item{
		item(0, 48*time.Hour, queue.JSON, `{"status":200,"user":{"id":"ann"}}`, ""),
		item(1, 2*time.Hour, queue.JSON, `{"status":"503"}`, "order 17 is unknown"),
		item(2, time.Hour, queue.Action, `{"index":{"status":1}}`+"\n"+`{"status":500}`, "order 18 is unknown"),
		item(3, 0, queue.Raw, "\xff ann", "too large"),
	}
	var causes Causes
	causes.Add(&items[1])
	for _, c := range []struct {
		which ctl.Selection
		want  string
	}{
		{ctl.Selection{}, "0123"},
		{ctl.Selection{Filter: ctl.Filter{Where: "status >= 500"}}, "12"},
		{ctl.Selection{Filter: ctl.Filter{Where: `user.id == "ann"`}}, "0"},
		{ctl.Selection{Filter: ctl.Filter{Match: "ann"}}, "03"},
		{ctl.Selection{Filter: ctl.Filter{Match: "unknown"}}, "12"},
		{ctl.Selection{Filter: ctl.Filter{Since: "2h"}}, "123"},
		{ctl.Selection{Filter: ctl.Filter{Since: "1.5d", Until: "60m"}}, "1"},
		{ctl.Selection{Filter: ctl.Filter{Until: "2027-01-02"}}, "0"},
		{ctl.Selection{Filter: ctl.Filter{Since: "2027-01-02T13:00:00+02:00"}}, "23"},
		{ctl.Selection{Filter: ctl.Filter{Since: "2027-01-02 11:30"}}, "3"},
		{ctl.Selection{Filter: ctl.Filter{Since: "0001-01-01", Until: "9999-01-01"}}, "0123"},
		{ctl.Selection{Cause: ctl.Term(causes.List()[0].ID)}, "12"},
		{ctl.Selection{IDs: []string{items[0].ID.String(), items[1].ID.String()}, Filter: ctl.Filter{Since: "1d"}}, "1"},
	} {
		parsed, err := FromQuery(c.which.Query())
		if err != nil || !reflect.DeepEqual(parsed, c.which) {
			t.Errorf("%+v came back from its query as %+v, %v", c.which, parsed, err)
		}
		s, err := Compile(c.which, now)
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		for i := range items {
			if s.Matches(&items[i]) {
				got += fmt.Sprint(i)
			}
		}
		if got != c.want {
			t.Errorf("%+v picked %q, want %q", c.which, got, c.want)
		}
	}
}

func compileQuery(raw string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return err
	}
	which, err := FromQuery(query)
	if err != nil {
		return err
	}
	_, err = Compile(which, now)
	return err
}

func TestBadSelectionsAreRefused(t *testing.T) {
	for _, raw := range []string{
		"where=", "where=+", "match=", "where=a+%3E", "where=a&where=b", "since=yesterday", "since=2027", "since=-2h",
		"since=NaNd", "until=1e99d", "since=1h&until=2h", "cause=mapping", "id=7", "delivered=maybe",
	} {
		if err := compileQuery(raw); !fault.Is(err, fault.Invalid) {
			t.Errorf("%s: got %v", raw, err)
		}
	}
}

func TestReasonsLoseValuesAndKeepNames(t *testing.T) {
	for reason, want := range map[string]string{
		"mapper_parsing_exception: failed to parse field [geo2.lat] of type [long] in document with id 'aB-x'. " +
			`Preview of field's value: 'it's'; For input string: "it's"`: "mapper_parsing_exception: " +
			"failed to parse field [geo2.lat] of type [long] in document with id '…'",
		"[1:15] failed to parse date field [noon] with format [epoch_millis]": "" +
			"[…:…] failed to parse date field […] with format [epoch_millis]",
		"[abc]: version conflict, current version [7]":      "[…]: version conflict, current version […]",
		"no such index [logs-2027.01.02]":                   "no such index [logs-2027.01.02]",
		"index logs-7: 'x y' is not an IP string literal.":  "index logs-7: '…' is not an IP string literal.",
		"dynamic introduction of [a1] within [_doc]":        "dynamic introduction of [a1] within [_doc]",
		`{"error":"missing field 'e2'","request_id":"abc"}`: `{"error":"missing field 'e2'","request_id":"…"}`,
		`{"detail":"bad value \"red\"","at":12}`:            `{"detail":"bad value \"…"","at":…}`,
		"ann@example.org can't\n be found, id=abc":          "… can't be found, id=…",
		"unexpected token 'cut sho":                         "unexpected token '…",
	} {
		if got := generalize(reason); got != want {
			t.Errorf("%s\n got %s\nwant %s", reason, got, want)
		}
	}
}

func TestCausesAreCountedAndBounded(t *testing.T) {
	var causes Causes
	for i, reason := range []string{"no field [a]", "row 1 is bad", "row 22 is bad", "no field [b]", "row 3 is bad"} {
		causes.Add(new(item(i, time.Duration(i)*time.Hour, queue.JSON, "{}", reason)))
	}
	list := causes.List()
	want := ctl.Cause{
		ID: list[0].ID, Count: 3, Status: 400, Reason: "row … is bad",
		First: now.Add(-4 * time.Hour), Last: now.Add(-time.Hour),
	}
	if len(list) != 3 || list[0] != want {
		t.Fatalf("got %+v", list)
	}
	for i := range maxCauses {
		causes.Add(new(item(i, 0, queue.JSON, "{}", fmt.Sprintf("no field [f%d]", i))))
	}
	if len(causes.List()) != maxCauses || causes.Ungrouped != 3 {
		t.Errorf("got %d causes, and %d letters without one", len(causes.List()), causes.Ungrouped)
	}
}

func FuzzSelection(f *testing.F) {
	f.Add(`field [a] with id 'b' "c`)
	f.Add("since=2h&until=2027-01-02&where=a%3E1")
	f.Fuzz(func(t *testing.T, text string) {
		if got := generalize(text); !utf8.ValidString(got) || strings.Contains(got, "\n") {
			t.Errorf("%q became %q", text, got)
		}
		if err := compileQuery(text); err != nil && !fault.Is(err, fault.Invalid) {
			t.Errorf("%q: %v", text, err)
		}
	})
}
