package handlersink

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/source/form"
)

func TestQueryOf(t *testing.T) {
	for object, want := range map[string]string{
		`{}`: "",
		`{"n":1.50,"big":9007199254740993,"t":true,"z":null}`: "n=1.50&big=9007199254740993&t=true&z=",
		`{"a b":"c+d\n&é"}`:                   "a%20b=c%2Bd%0A%26%C3%A9",
		`{"a":[1,2],"b":{"c":[{"d":3},[4]]}}`: "a=1&a=2&b%5Bc%5D%5B0%5D%5Bd%5D=3&b%5Bc%5D%5B1%5D=4",
	} {
		if got, err := queryOf([]byte(object)); got != want || err != nil {
			t.Errorf("%s gave %s (%v)", object, got, err)
		}
	}
	for _, object := range []string{
		`[1]`,
		`{"a":"` + strings.Repeat("%", maxQuery/2) + `"}`,
		`{"` + strings.Repeat("a", 1000) + `":[` + strings.Repeat("1,", 1000) + `1]}`,
		strings.Repeat(`{"a":`, 40) + "1" + strings.Repeat("}", 40),
	} {
		if _, err := queryOf([]byte(object)); err == nil {
			t.Errorf("%.40s was taken", object)
		}
	}
}

func TestAQueryReadsBackAtAnEndpoint(t *testing.T) {
	const object = `{"z":"1 + 1","list":["a","b"],"nested":{"deep":{"k":"v&w=\"x\""}}}`
	query, _ := queryOf([]byte(object))
	if got, err := form.Query(query); string(got) != object {
		t.Errorf("%s gave %s (%v)", query, got, err)
	}
}

func FuzzShapesStayWellFormed(f *testing.F) {
	f.Add(`{"message":"a","room":null,"x":[{"y":"\r\n"}]}`, `"quoted" room`)
	f.Add(`{"r\u006fom":"","message":""}`, "\x00")
	f.Fuzz(func(t *testing.T, event, room string) {
		data, err := compact([]byte(event))
		if err != nil || data[0] != '{' || len(data) == 2 {
			return
		}
		data = withDefault(data, "room", room)
		if !json.Valid(data) {
			t.Fatalf("a default gave %s", data)
		}
		query, _ := queryOf(data)
		if _, err := url.QueryUnescape(query); err != nil || strings.ContainsAny(query, " #\r\n") {
			t.Fatalf("the query is %q (%v)", query, err)
		}
	})
}

func TestTagsCannotForgeAHeader(t *testing.T) {
	if got := tagsHeader([]string{"a\r\nX-Forged: 1", "é", "b,admin"}); got != "a  X-Forged: 1,é,b%2Cadmin" {
		t.Errorf("got %q", got)
	}
}
