package shape_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/schema"
)

// The reference decodes a document whole and edits the tree. It shares no code with the package.

// node is a decoded value. Unlike a map, it keeps the order of members and repeated names.
type node struct {
	Scalar   any
	Opener   json.Delim
	Children []child
}

type child struct {
	Name  string
	Value *node
}

func decode(document string) *node {
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	return decodeNext(decoder)
}

func decodeNext(decoder *json.Decoder) *node {
	token, _ := decoder.Token()
	opener, ok := token.(json.Delim)
	if !ok {
		return &node{Scalar: token}
	}
	n := &node{Opener: opener, Children: []child{}}
	for decoder.More() {
		var name string
		if opener == '{' {
			token, _ := decoder.Token()
			name = token.(string)
		}
		n.Children = append(n.Children, child{name, decodeNext(decoder)})
	}
	_, _ = decoder.Token()
	return n
}

func namesOf(name string) []string { return strings.Split(strings.ReplaceAll(name, "@", "."), ".") }

func hasPrefix(names, prefix []string) bool {
	return len(names) >= len(prefix) && slices.Equal(names[:len(prefix)], prefix)
}

func (n *node) remove(path []string) {
	index, notNumber := strconv.Atoi(path[0])
	kept := []child{}
	for i, c := range n.Children {
		names := namesOf(c.Name)
		if n.Opener == '[' {
			names = nil
			if notNumber == nil && i != index {
				kept = append(kept, c)
				continue
			}
			if notNumber == nil {
				names = path[:1]
			}
		}
		if hasPrefix(names, path) {
			continue
		}
		if hasPrefix(path, names) && c.Value.Opener != 0 {
			c.Value.remove(path[len(names):])
		}
		kept = append(kept, c)
	}
	if n.Opener != 0 {
		n.Children = kept
	}
}

// walk visits each value on the path, with the names that are left.
func (n *node) walk(path []string, visit func(*node, []string)) {
	visit(n, path)
	if len(path) == 0 {
		return
	}
	index, notNumber := strconv.Atoi(path[0])
	for i, c := range n.Children {
		if names := namesOf(c.Name); n.Opener == '{' && hasPrefix(path, names) {
			c.Value.walk(path[len(names):], visit)
		} else if n.Opener == '[' && notNumber == nil && i == index {
			c.Value.walk(path[1:], visit)
		}
	}
}

func (n *node) set(path []string, value string) {
	if n.Opener != '{' {
		return
	}
	found, parent, rest := false, n, path
	n.walk(path, func(at *node, left []string) {
		if len(left) == 0 {
			*at = *decode(value)
			found = true
		} else if at.Opener == '{' && len(left) < len(rest) {
			parent, rest = at, left
		}
	})
	if found {
		return
	}
	if slices.ContainsFunc(parent.Children, func(c child) bool { return c.Name == rest[0] }) {
		rest = []string{strings.Join(rest, ".")}
	}
	added := decode(value)
	for _, name := range slices.Backward(rest[1:]) {
		added = &node{Opener: '{', Children: []child{{name, added}}}
	}
	parent.Children = append(parent.Children, child{rest[0], added})
}

func compareWithReference(t *testing.T, document, removed, set string) {
	const value = `{"z":"set"}`
	constants := schema.Constants{set: []byte(value), "b.~": []byte("1"), "~": []byte("2")}
	got := edit(t, schema.Shape{Remove: []string{removed, "c.c"}, Set: constants}, document)
	want := decode(document)
	want.remove(strings.Split(removed, "."))
	want.remove([]string{"c", "c"})
	for _, path := range slices.Sorted(maps.Keys(constants)) {
		want.set(strings.Split(path, "."), string(constants[path]))
	}
	if !json.Valid([]byte(got)) || !reflect.DeepEqual(decode(got), want) {
		tree, _ := json.Marshal(want)
		t.Fatalf("%s without %s and with %s set is\n%s, want\n%s", document, removed, set, got, tree)
	}
	found := field.MustParse(set).Get([]byte(got))
	if want.Opener == '{' && !bytes.HasPrefix(found, []byte(`{"z":"set"`)) {
		t.Fatalf("%s in %s is %s", set, got, found)
	}
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomValue(r *rand.Rand, depth int) string {
	kind := r.IntN(5)
	if depth == 0 || kind == 0 {
		return pick(r, `1.50`, `null`, `"a"`, `"\\"`, `"\"a\":{"`, `"a long string, with a ] and a \" near its end"`)
	}
	parts := make([]string, r.IntN(4))
	for i := range parts {
		parts[i] = pick(r, "", " ") + randomValue(r, depth-1) + pick(r, "", "", "\t")
		if kind > 1 {
			name := pick(r, "a", "a", "b", "c", "0", "a.b", `\u0061`, `a\u002eb`, "a@b", "b.c", "a.b.c", "ab", "a.", "")
			parts[i] = fmt.Sprintf(`%s"%s":%s`, pick(r, "", " "), name, parts[i])
		}
	}
	if kind > 1 {
		return "{" + strings.Join(parts, ",") + pick(r, "}", " }")
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func TestAgainstTheReference(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	paths := []string{"a", "b", "a.b", "a.b.c", "a.0", "a.1.b", "b.a", "a.a.a"}
	for range 3000 {
		compareWithReference(t, randomValue(r, 4), pick(r, paths...), pick(r, paths...))
	}
}

func FuzzAgainstTheReference(f *testing.F) {
	for _, c := range removals {
		f.Add(c.document, strings.Fields(c.paths)[0], "a.b")
	}
	isPlain := func(path string) bool {
		return len(path) < 9 && strings.Trim(path, "abc01.") == "" && !slices.Contains(strings.Split(path, "."), "")
	}
	f.Fuzz(func(t *testing.T, document, removed, set string) {
		if json.Valid([]byte(document)) && utf8.ValidString(document) && isPlain(removed) && isPlain(set) {
			compareWithReference(t, strings.TrimSpace(document), removed, set)
		}
	})
}
