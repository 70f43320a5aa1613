package schema

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"gopkg.in/yaml.v3"
)

// This file finds slips: text that is valid YAML or a valid URL, but does not mean what its writer meant.

var (
	valueIsComment  = regexp.MustCompile(`^[^#]*:[ \t]+#\S`)
	commentCutsWord = regexp.MustCompile(`^[^#]*[^#:\s] #[^\s#]+\s*$`)
)

// checkComment looks for a text value that YAML took, wholly or in part, for a comment.
// A secret that is lost in this way is an error, since the daemon would run without it.
func (d *decoder) checkComment(n *yaml.Node, key string, secret bool) {
	number := d.lines[key]
	if number < 1 || number > len(d.source) || n.Kind != yaml.ScalarNode || n.Style != 0 {
		return
	}
	line := d.source[number-1]
	const lost = "has no value, because YAML reads # as the start of a comment; put the value in quotes"
	switch {
	case n.Value != "":
		if secret && commentCutsWord.MatchString(line) {
			d.notice(key, "ends before the #, which starts a comment; if that is part of it, put the value in quotes")
		}
	case !valueIsComment.MatchString(line):
	case secret:
		d.report(key, "%s, or put a space after the # of a comment", lost)
	default:
		d.notice(key, "%s", lost)
	}
}

// position is a place in the file. Both numbers count from 1, and the column counts characters.
type position struct{ line, column int }

// bareTagsIn finds each ! that stands alone. At the start of a value YAML drops it, and leaves no trace in the node,
// so `where: ! ok` would mean its opposite.
func bareTagsIn(source []string) map[position]bool {
	found := map[position]bool{}
	for i, line := range source {
		characters := []rune(line + "\n")
		for j, c := range characters {
			if c == '!' && unicode.IsSpace(characters[j+1]) {
				found[position{i + 1, j + 1}] = true
			}
		}
	}
	return found
}

const noValue = "has a key with no value; put a space after each colon, and quotes around text with a comma"

// lacksValue reports whether a member of a mapping is a lone word inside { }, as env:prod is.
func lacksValue(mapping, value *yaml.Node) bool {
	return mapping.Style&yaml.FlowStyle != 0 && isNull(value) && value.Value == ""
}

// checkKeysHaveValues is for a mapping that takes any key, where a lone word would become a field that is null.
func (d *decoder) checkKeysHaveValues(n *yaml.Node, key string) {
	if n.Kind != yaml.MappingNode {
		return
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		name, value := n.Content[i], target(n.Content[i+1])
		if lacksValue(n, value) {
			d.reportAt(name.Line, key, "%s", noValue)
		}
		d.checkKeysHaveValues(value, join(key, printable(name.Value)))
	}
}

// checkSpaceAround looks for what an editor left in a secret's file. Nobody who presents the secret would send it.
func (d *decoder) checkSpaceAround(secret, key string) {
	if secret != strings.TrimSpace(secret) {
		d.notice(key, "starts or ends with white space, which counts as part of it; "+
			"if it comes from a file, look for a space or an empty line there")
	}
}

var (
	joinedURLs = regexp.MustCompile(`^[^?#]*[,;|\s]https?://|^\w+://[^/?#@]*,[^/?#@]*([/?#]|$)`)
	// passwordAsPort matches user:123/abc@host, which parses as the host "user" with the port 123.
	// The second group is what lies between the would-be port and the @.
	passwordAsPort = regexp.MustCompile(`^\w+://([^/?#@:\[]+):\d*([/?#][^@]*)@[\w\[]`)

	errJoinedURLs     = errors.New("holds more than one URL; write the nodes of one destination as a list: [URL, URL]")
	errPasswordAsPort = errors.New("seems to hold a password with /, ? or # in it, which makes the user's name " +
		"the host; percent-encode the password, or write an @ that belongs to the path as %40")
)

// urlSlip returns what is wrong with a URL, and whether that is certain enough to refuse it.
func urlSlip(url string) (certain bool, err error) {
	if joinedURLs.MatchString(url) {
		return true, errJoinedURLs
	}
	match := passwordAsPort.FindStringSubmatch(url)
	if match == nil {
		return false, nil
	}
	host, between := match[1], match[2]
	if _, notIP := netip.ParseAddr(host); notIP == nil || host == "localhost" || strings.HasSuffix(between, "/") {
		return false, nil
	}
	// A host with a dot, a longer path or a query makes it likely that the @ is meant.
	return !strings.Contains(host, ".") && !strings.ContainsAny(between[1:], "/="), errPasswordAsPort
}

// checkURL reports a slip in a URL of the file. Stored subscriptions are exempt: they must always open.
func (d *decoder) checkURL(url, key string) {
	if d.references == verbatim || d.unknown[key] {
		return
	}
	certain, err := urlSlip(url)
	if certain {
		d.report(key, "%v", err)
	} else if err != nil {
		d.notice(key, "%v", err)
	}
}
