package glob

import (
	"regexp"
	"strings"
	"testing"
)

func TestAStarInAHostStaysInTheHost(t *testing.T) {
	pattern := New("https://*.example.org/*")
	for url, want := range map[string]bool{
		"https://a.example.org/feed":         true,
		"https://other.org/.example.org/":    false,
		"https://other.org?.example.org/":    false,
		"https://user@a.example.org/feed":    false,
		"https://a.example.org.other.org/a":  false,
		"http://a.example.org/https://x.org": false,
	} {
		if pattern.Matches(url) != want {
			t.Errorf("%s: want %v", url, want)
		}
	}
}

// allTexts returns every text of an alphabet up to a length.
func allTexts(alphabet string, length int) []string {
	texts := []string{""}
	for i := 0; len(texts[i]) < length; i++ {
		for _, letter := range alphabet {
			texts = append(texts, texts[i]+string(letter))
		}
	}
	return texts
}

func TestEveryShortPatternAgreesWithARegularExpression(t *testing.T) {
	for _, text := range allTexts("ab*", 4) {
		pattern := New(text)
		reference := regexp.MustCompile("^" + strings.ReplaceAll(text, "*", ".*") + "$")
		for _, name := range allTexts("ab", 4) {
			if pattern.Matches(name) != reference.MatchString(name) {
				t.Errorf("%q misjudges %q", text, name)
			}
			// No pattern has a c, so it stands for any rest that the pattern does not spell out.
			always := reference.MatchString(name) && reference.MatchString(name+"c")
			if pattern.MatchesAllWithPrefix(name) != always {
				t.Errorf("%q misjudges the prefix %q", text, name)
			}
		}
	}
}
