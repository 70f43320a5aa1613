package schema

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"
)

func TestTypesSchemaAndDocsNameTheSameKeys(t *testing.T) {
	docs := string(must(os.ReadFile("../docs/configuration.md")))
	var compare func(typ reflect.Type, r *rule, at string)
	compare = func(typ reflect.Type, r *rule, at string) {
		switch {
		case typ.Kind() == reflect.Pointer:
			compare(typ.Elem(), r, at)
		case typ.Name() == "" && (typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map):
			compare(typ.Elem(), r.elem, at)
		case typ.Kind() == reflect.Struct && len(fieldsOf(typ)) > 0:
			fields := fieldsOf(typ)
			if !strings.HasSuffix(at, "forward") { // It takes only some of a queue's keys.
				equal(t, slices.Sorted(maps.Keys(r.keys)), slices.Sorted(maps.Keys(fields)))
			}
			for name, sub := range r.keys {
				s := sub.schema
				for s.Description == "" && s.Ref != nil {
					s = s.Ref
				}
				if s.Description == "" || !regexp.MustCompile("[`{ ]"+name+"[`:]").MatchString(docs) {
					t.Errorf("%s lacks a description, or is not in the docs", join(at, name))
				}
				compare(typ.FieldByIndex(fields[name]).Type, sub, join(at, name))
			}
		}
	}
	compare(reflect.TypeFor[Config](), rules().config, "")
}

// editorAccepts validates the file as it is written, which is what an editor does.
func editorAccepts(text string) error {
	var tree, value any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		return err
	}
	if err := json.Unmarshal(marshal(tree), &value); err != nil {
		return err
	}
	return rules().config.schema.Validate(value)
}

func TestEditorsSeeMistakes(t *testing.T) {
	equal(t, json.Valid(JSON()), true)
	equal(t, editorAccepts(oneQueue("max_items: ${N}", "timeout: 5s", "max_size: 1GiB")+"inbox:"), nil)
	for _, key := range []string{"max_itmes: 1", "timeout: soon", "concurrency: 0", "format: xml"} {
		if editorAccepts(oneQueue(key)) == nil {
			t.Errorf("%s passes", key)
		}
	}
}

func TestExamples(t *testing.T) {
	equal(t, len(must(Load("../config.example.yaml", Options{})).Queues), 2)

	example := string(must(os.ReadFile("../config.example.yaml")))
	uncommented := regexp.MustCompile(`(?m)^( *)# ( *(- \{)?[a-z_0-9]+:( |$))`).ReplaceAllString(example, "$1$2")
	if must(Parse([]byte(uncommented), "", Options{NoSecrets: true})).Cluster == nil {
		t.Error("the commented keys were not tried")
	}
	texts := []string{example, uncommented, string(must(os.ReadFile("testdata/halon.yaml")))}
	docs := string(must(os.ReadFile("../docs/configuration.md")))
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(docs, -1) {
		texts = append(texts, block[1])
	}
	for _, text := range texts {
		_, err := Parse([]byte(text), "", Options{NoSecrets: true})
		equal(t, err, nil)
		equal(t, editorAccepts(text), nil)
	}
}
