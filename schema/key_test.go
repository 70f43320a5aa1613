package schema

import (
	"fmt"
	"testing"

	"github.com/tidwall/gjson"
)

func TestKeyTakesTheUsualSpellingsOfAPath(t *testing.T) {
	const event = `{"user":{"id":7},"users":[{"id":7}],"user.name":7,"$id":7,"@timestamp":7}`
	for _, path := range []string{
		"user.id", "$.user.id", ".user.id", "users.0.id", "users[0].id", "$.users[0]['id']",
		`user\.name`, `$['user.name']`, `.["user.name"]`, "$id", "$.$id", "@timestamp", `["@timestamp"]`,
	} {
		key := parse(t, fmt.Sprintf("queues: [{id: a, url: 'http://a', key: %q}]", path)).Queues[0].Key
		if got := gjson.Get(event, key).Raw; got != "7" {
			t.Errorf("%s became %s, which finds %q", path, key, got)
		}
	}
}
