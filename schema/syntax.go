package schema

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/yaml.v3"
)

// Limits on a document with its aliases written out.
const (
	maxWeight     = 500_000 // values, with long text counting for more
	bytesPerValue = 64
	maxDepth      = 32
)

// toUTF8 drops a byte order mark, and converts the UTF-16 that it may announce.
func toUTF8(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// parse returns the tree of a YAML document, or nil after reporting why there is none.
func (d *decoder) parse(data []byte) *yaml.Node {
	if len(data) > maxFileSize {
		d.reportAt(0, "", "%v", errTooLarge)
		return nil
	}
	text, err := toUTF8(data)
	if err != nil {
		d.reportAt(0, "", "%v; save the file as UTF-8", err)
		return nil
	}
	d.source = strings.Split(string(text), "\n")
	d.bareTags = bareTagsIn(d.source)
	// Pasted from a web page, these look like spaces, but YAML takes them for part of a key.
	if at := pastedSpace.FindIndex(text); at != nil {
		line := 1 + bytes.Count(text[:at[0]], []byte("\n"))
		d.reportAt(line, "", "this line has a no-break space beside its key; use ordinary spaces")
		return nil
	}
	root := d.onlyDocument(text)
	if root == nil {
		return nil
	}
	if _, ok := d.measure(root, map[*yaml.Node]extent{}); !ok {
		return nil
	}
	return root
}

// onlyDocument returns the one document that is not empty, or nil after reporting why it cannot.
func (d *decoder) onlyDocument(text []byte) *yaml.Node {
	var root *yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := stream.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF):
			return cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode})
		case err != nil:
			line, message := explain(err, d.source)
			d.reportAt(line, "", "%s", message)
			return nil
		case isNull(doc.Content[0]):
		case root != nil:
			d.reportAt(doc.Line, "", "a second YAML document starts here; remove the --- line")
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

var pastedSpace = regexp.MustCompile(`(?m)^[ -]*(\x{a0}[ \x{a0}-]*[a-z_0-9]+:|[a-z_0-9]+:\x{a0})`)

// extent is the size of a node with its aliases written out.
type extent struct{ weight, depth int }

// measure takes time that grows with the file alone. It reports a tree that is
// endless, too deep or too large, so that nothing after it need guard against one.
func (d *decoder) measure(n *yaml.Node, anchors map[*yaml.Node]extent) (extent, bool) {
	if n.Kind == yaml.AliasNode {
		size, finished := anchors[n.Alias]
		if !finished {
			d.reportAt(n.Line, "", "this alias is inside its own anchor")
		}
		return size, finished
	}
	total := extent{weight: 1 + len(n.Value)/bytesPerValue}
	for _, child := range n.Content {
		size, ok := d.measure(child, anchors)
		if !ok {
			return total, false
		}
		total = extent{total.weight + size.weight, max(total.depth, size.depth+1)}
		if total.weight > maxWeight || total.depth > maxDepth {
			d.reportAt(child.Line, "", "with its aliases written out, the file has more than %d values or %d levels",
				maxWeight, maxDepth)
			return total, false
		}
	}
	if n.Anchor != "" {
		anchors[n] = total
	}
	return total, true
}

func target(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// entry is a key of a mapping and its value.
type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// entries lists a mapping, with merge keys applied: its own keys win, then
// those of the earlier merges. A null is an empty mapping.
func (d *decoder) entries(n *yaml.Node, key string) ([]entry, bool) {
	if n.Kind != yaml.MappingNode && !isNull(n) {
		d.report(key, "must be a mapping of `key: value` lines, with a space after each colon")
		return nil, false
	}
	var list []entry
	var merges []*yaml.Node
	seen := map[string]int{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		name, value := target(n.Content[i]), target(n.Content[i+1])
		first, repeated := seen[name.Value]
		switch {
		case name.Kind != yaml.ScalarNode:
			d.reportAt(name.Line, key, "a key must be plain text")
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merges = append(merges, value.Content...)
		case name.ShortTag() == "!!merge":
			merges = append(merges, value)
		case repeated && first > 0:
			d.reportAt(name.Line, join(key, printable(name.Value)), "is already set on line %d", first)
		default:
			seen[name.Value] = name.Line
			list = append(list, entry{name.Value, name.Line, value})
		}
	}
	for _, merge := range merges {
		merged, _ := d.entries(target(merge), key)
		for _, e := range merged {
			if _, ok := seen[e.name]; !ok {
				seen[e.name] = e.line
				list = append(list, e)
			}
		}
	}
	return list, true
}

var keyLike = regexp.MustCompile(`^[\pL\pN_.-]{0,64}`)

// printable cuts a key short where a value may have run into it, as in {password:secret}.
func printable(name string) string {
	if start := keyLike.FindString(name); start != name {
		return start + "…"
	}
	return name
}
