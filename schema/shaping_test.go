package schema_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/schema"
)

func TestMistakesInShapingAreNamedWithTheirPlace(t *testing.T) {
	holders := []string{
		"queues:\n  - id: q\n    url: http://127.0.0.1:1/\n    ",
		"endpoints:\n  - id: e\n    type: t\n    ",
		"subscriptions:\n  - {id: s, type: t,\n    handler: {name: zabbix-to-hubot-say},\n    ",
	}
	for key, want := range map[string]string{
		`where: 'level = "debug"'`: "line 1, column 7: write == to compare",
		`where: "a &&\n nope(b)"`:  "line 2, column 2: there is no function nope",
		`where: ""`:                "the condition is empty",
		`where: `:                  "the condition is empty",
		`remove: [a, "*.secret"]`:  "no wildcards",
		`set: {a..b: 1}`:           "a name is missing",
	} {
		for _, holder := range holders {
			text := holder + key
			if strings.Contains(holder, "{") {
				text += "}"
			}
			path := filepath.Join(t.TempDir(), "config.yaml")
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			_, err := schema.Load(path, schema.Options{})
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "config.yaml:4") {
				t.Errorf("%s\ngives %v, want %q on line 4", text, err, want)
			}
		}
	}
}
