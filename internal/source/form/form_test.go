package form

import (
	"bytes"
	"encoding/json"
	"net/http"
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

func TestQuery(t *testing.T) {
	for form, want := range goodForms {
		if got, err := Query(form); err != nil || string(got) != want {
			t.Errorf("%q: got %s, %v; want %s", form, got, err, want)
		}
	}
	for form, cause := range map[string]string{
		"a=1&a[b]=2":                          "conflicts",
		"a[b]=1&a=2":                          "conflicts",
		"a[b]=1&a[]=2":                        "conflicts",
		"a=100%":                              "%25",
		"a=%e9":                               "UTF-8",
		"a" + strings.Repeat("[b]", maxDepth): "deep",
		strings.Repeat("a&", maxFields+1):     "fields",
	} {
		if _, err := Query(form); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.30q: got error %v, want %q", form, err, cause)
		}
	}
}

func FuzzQuery(f *testing.F) {
	for form := range goodForms {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, form string) {
		got, err := Query(form)
		if err != nil {
			return
		}
		wantOneObject(t, got)
	})
}

func TestAFormCannotGrowSixfold(t *testing.T) {
	_, err := Query("a=" + strings.Repeat("\x00", maxControls+1))
	if err == nil || !strings.Contains(err.Error(), "control characters") {
		t.Errorf("got %v", err)
	}
	if _, err := Query("a=" + strings.Repeat("%0D%0A", maxControls)); err != nil {
		t.Errorf("line breaks: %v", err)
	}
}

func wantOneObject(t *testing.T, event []byte) {
	t.Helper()
	if !json.Valid(event) || event[0] != '{' || bytes.ContainsAny(event, "\r\n") {
		t.Fatalf("%q is not one object on one line", event)
	}
}

var multipartHeader = http.Header{"Content-Type": {"Multipart/Form-Data; boundary=B"}}

// parts returns a multipart body. Each argument is a part, from its Content-Disposition's name on.
func parts(each ...string) string {
	var body strings.Builder
	for _, part := range each {
		body.WriteString("--B\r\nContent-Disposition: form-data; name=" + part + "\r\n")
	}
	return body.String() + "--B--\r\n"
}

const (
	jpegPart = "f; filename=\"a.jpg\"\r\nContent-Type: image/jpeg\r\n\r\n\xff\xd8\xff"
	jpegFile = `{"filename":"a.jpg","content_type":"image/jpeg","base64":"/9j/"}`
)

var goodParts = map[string]string{
	parts(): `{}`,
	parts("a\r\n\r\n1", "\"b[c]\"\r\n\r\nx & y%"): `{"a":"1","b":{"c":"x & y%"}}`,
	parts(jpegPart):                 `{"f":` + jpegFile + `}`,
	parts(jpegPart, jpegPart):       `{"f":[` + jpegFile + `,` + jpegFile + `]}`,
	parts("\"f[]\"" + jpegPart[1:]): `{"f":[` + jpegFile + `]}`,
	parts("f\r\n\r\n\xff"):          `{"f":{"filename":"","content_type":"application/octet-stream","base64":"/w=="}}`,
}

func TestMultipart(t *testing.T) {
	for body, want := range goodParts {
		got, err := Body(multipartHeader, []byte(body))
		if !Is(multipartHeader, []byte(body)) || err != nil || string(got) != want {
			t.Errorf("%q: got %s, %v; want %s", body, got, err, want)
		}
	}
	for _, body := range []string{"text", parts(jpegPart)[:80], parts(jpegPart, "\"f[a]\"\r\n\r\n1")} {
		if got, err := Body(multipartHeader, []byte(body)); !fault.Is(err, fault.Invalid) {
			t.Errorf("%q: got %s, %v", body, got, err)
		}
	}
}

func FuzzMultipart(f *testing.F) {
	for body := range goodParts {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if got, err := Body(multipartHeader, body); err == nil {
			wantOneObject(t, got)
		}
	})
}

// Refusals are logged, and a value may be one that `remove` would have taken out.
func TestAMalformedPartIsNotQuoted(t *testing.T) {
	body := "--B\r\nContent-Disposition: form-data; name=password\r\nhunter2\r\n--B--\r\n"
	_, err := Body(multipartHeader, []byte(body))
	if !fault.Is(err, fault.Invalid) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
