package schema

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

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
	// Pasted from a web page, these look like spaces, but YAML takes them for part of a key.
	if at := pastedSpace.FindIndex(text); at != nil {
		d.reportAt(1+bytes.Count(text[:at[0]], []byte("\n")), "", "this line has a no-break space beside its key; use ordinary spaces")
		return nil
	}
	root := &yaml.Node{Kind: yaml.MappingNode}
	for stream, found := yaml.NewDecoder(bytes.NewReader(text)), false; ; {
		var doc yaml.Node
		switch err := stream.Decode(&doc); {
		case errors.Is(err, io.EOF):
			if _, ok := d.measure(root, map[*yaml.Node]extent{}); !ok {
				return nil
			}
			return root
		case err != nil:
			line, message := explain(err, strings.Split(string(text), "\n"))
			d.reportAt(line, "", "%s", message)
			return nil
		case isNull(doc.Content[0]):
		case found:
			d.reportAt(doc.Line, "", "a second YAML document starts here; remove the --- line")
			return nil
		default:
			root, found = doc.Content[0], true
		}
	}
}

var (
	yamlError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	yamlAlias   = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	tabIndent   = regexp.MustCompile(`^[ -]*\t\s*[^\s#]`)
	pastedSpace = regexp.MustCompile(`(?m)^[ -]*(\x{a0}[ \x{a0}-]*[a-z_0-9]+:|[a-z_0-9]+:\x{a0})`)
	bareRef     = regexp.MustCompile(`[{\[,]\s*([\w-]+:\s+)?\$\{`)
	controlChar = regexp.MustCompile(`[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]`)
)

// explain names the line and the likely cause of a syntax error. The parser
// often gives the line where the enclosing block began, or none.
func explain(err error, lines []string) (line int, message string) {
	m := yamlError.FindStringSubmatch(err.Error())
	from, _ := strconv.Atoi(m[1])
	message = m[2]
	find := func(match func(string) bool) bool {
		for line = max(from, 1); line <= len(lines); line++ {
			if match(lines[line-1]) {
				return true
			}
		}
		return false
	}
	says := func(words string) bool { return strings.Contains(message, words) }

	if alias := yamlAlias.FindStringSubmatch(message); alias != nil {
		// The name stays out of the message: it may be a password that starts with *.
		find(func(l string) bool { return strings.Contains(l, "*"+alias[1]) })
		return line, "a value that starts with * is an alias, and no anchor has this name; put text in quotes"
	}
	switch {
	case (says("UTF-8") || says("Unicode")) && find(func(l string) bool { return !utf8.ValidString(l) }):
		return line, "this line is not UTF-8; save the file as UTF-8"
	case says("control characters") && find(controlChar.MatchString):
		return line, "this line holds a control character; save the file as UTF-8 text"
	case (says("tab character") || says("any token")) && find(tabIndent.MatchString):
		return line, "this line is indented with a tab; YAML needs spaces"
	case says("any token") && find(func(l string) bool { return strings.HasPrefix(l, "```") }):
		return line, "this line is a Markdown fence; remove it"
	case says("expected ','") && find(bareRef.MatchString):
		return line, `inside { } or [ ], a reference needs quotes: "${NAME}"`
	case says("any token"):
		message += "; put a value that starts with @, ` or % in quotes"
	case says("mapping values"):
		message += `; check the indentation, and put a value that holds ": " in quotes`
	case says("escape") || says("hexdecimal"):
		message += "; put text with backslashes in 'single quotes'"
	case says("expected key") || says("expected '-'"):
		message += "; check the indentation and the quotes from here down"
	}
	return max(from, 1), "not valid YAML: " + message
}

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
			d.reportAt(child.Line, "", "with its aliases written out, the file has more than %d values or %d levels", maxWeight, maxDepth)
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
