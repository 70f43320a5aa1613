package schema

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"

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
