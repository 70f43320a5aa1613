package schema

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	yamlAlias = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// syntaxCauses are mistakes that can be found on a line, once the parser's message says what to look for.
var syntaxCauses = []struct {
	parserSays []string
	onLine     func(string) bool
	message    string
}{
	{
		[]string{"UTF-8", "Unicode"},
		func(line string) bool { return !utf8.ValidString(line) },
		"this line is not UTF-8; save the file as UTF-8",
	},
	{
		[]string{"control characters"},
		regexp.MustCompile(`[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]`).MatchString,
		"this line holds a control character; save the file as UTF-8 text",
	},
	{
		[]string{"tab character", "any token"},
		regexp.MustCompile(`^[ -]*\t\s*[^\s#]`).MatchString,
		"this line is indented with a tab; YAML needs spaces",
	},
	{
		[]string{"any token"},
		regexp.MustCompile("^```").MatchString,
		"this line is a Markdown fence; remove it",
	},
	{
		[]string{"expected ','"},
		regexp.MustCompile(`[{\[,]\s*([\w-]+:\s+)?\$\{`).MatchString,
		`inside { } or [ ], a reference needs quotes: "${NAME}"`,
	},
}

// syntaxAdvice is added to the parser's own message when no line shows the cause.
var syntaxAdvice = []struct {
	parserSays []string
	advice     string
}{
	{[]string{"any token"}, "put a value that starts with @, ` or % in quotes"},
	{[]string{"mapping values"}, `check the indentation, and put a value that holds ": " in quotes`},
	{[]string{"escape", "hexdecimal"}, "put text with backslashes in 'single quotes'"},
	{[]string{"expected key", "expected '-'"}, "check the indentation and the quotes from here down"},
}

// explain names the line and the likely cause of a syntax error. The parser
// often gives the line where the enclosing block began, or none.
func explain(err error, lines []string) (line int, message string) {
	parts := yamlError.FindStringSubmatch(err.Error())
	from, _ := strconv.Atoi(parts[1])
	from = max(from, 1)
	message = parts[2]
	says := func(words string) bool { return strings.Contains(message, words) }
	later := lines[min(from-1, len(lines)):]

	if alias := yamlAlias.FindStringSubmatch(message); alias != nil {
		// The name stays out of the message: it may be a password that starts with *.
		offset := slices.IndexFunc(later, func(l string) bool { return strings.Contains(l, "*"+alias[1]) })
		return from + max(offset, 0),
			"a value that starts with * is an alias, and no anchor has this name; put text in quotes"
	}
	for _, cause := range syntaxCauses {
		if !slices.ContainsFunc(cause.parserSays, says) {
			continue
		}
		if offset := slices.IndexFunc(later, cause.onLine); offset >= 0 {
			return from + offset, cause.message
		}
	}
	for _, hint := range syntaxAdvice {
		if slices.ContainsFunc(hint.parserSays, says) {
			return from, "not valid YAML: " + message + "; " + hint.advice
		}
	}
	return from, "not valid YAML: " + message
}
