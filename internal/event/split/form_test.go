package split

import (
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

var goodForms = map[string]string{
	"":                          `{}`,
	"b=1&&a=x+y%26%3C&c&=d":     `{"b":"1","a":"x y&<","c":"","":"d"}`,
	"a=1&b=2&a=3":               `{"a":["1","3"],"b":"2"}`,
	"a[]=1":                     `{"a":["1"]}`,
	"a=1&a[]=2&a=3":             `{"a":["1","2","3"]}`,
	"a[z]=1&a%5Bb%5D[c][]=2":    `{"a":{"z":"1","b":{"c":["2"]}}}`,
	"a[][x]=1&a[][x]=2":         `{"a":[{"x":"1"},{"x":"2"}]}`,
	"a[999999999]=1":            `{"a":{"999999999":"1"}}`,
	"a[=1&[b]=2&c[d]e]=3":       `{"a[":"1","[b]":"2","c[d]e]":"3"}`,
	"%22=%0A%00%5C;%C3%A9&a==b": `{"\"":"\n\u0000\\;é","a":"=b"}`,
}

func TestForm(t *testing.T) {
	for form, want := range goodForms {
		if got, err := Form(form); err != nil || string(got) != want {
			t.Errorf("%q: got %s, %v; want %s", form, got, err, want)
		}
	}
	for form, cause := range map[string]string{
		"a=1&a[b]=2":   "conflicts",
		"a[b]=1&a=2":   "conflicts",
		"a[b]=1&a[]=2": "conflicts",
		"a=100%":       "%25",
		"a=%e9":        "UTF-8",
		"a" + strings.Repeat("[b]", maxFormDepth): "deep",
		strings.Repeat("a&", maxFormFields+1):     "fields",
	} {
		if _, err := Form(form); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.30q: got error %v, want %q", form, err, cause)
		}
	}
}

func FuzzForm(f *testing.F) {
	for form := range goodForms {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, form string) {
		got, err := Form(form)
		if err != nil {
			return
		}
		if items, err := itemsOf(Values, string(got)); err != nil || len(items) != 1 || items[0] != string(got) || got[0] != '{' {
			t.Fatalf("%q is not one object on one line: %v", got, err)
		}
	})
}

func TestAFormCannotGrowSixfold(t *testing.T) {
	if _, err := Form("a=" + strings.Repeat("\x00", maxFormControls+1)); err == nil || !strings.Contains(err.Error(), "control characters") {
		t.Errorf("got %v", err)
	}
	if _, err := Form("a=" + strings.Repeat("%0D%0A", maxFormControls)); err != nil {
		t.Errorf("line breaks: %v", err)
	}
}
