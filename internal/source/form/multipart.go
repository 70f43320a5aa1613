package form

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func multipartEvent(contentType string, body []byte) ([]byte, error) {
	_, params, _ := mime.ParseMediaType(contentType) // The reader reports a missing boundary.
	// The reader takes a form that is cut off within a part's header for a whole one.
	if bytes.LastIndex(body, []byte("--"+params["boundary"]+"--")) < 0 {
		return nil, errUnreadable("it does not end with the boundary that its Content-Type names")
	}
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	var event object
	for {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) && errors.Unwrap(err) == nil { // A wrapped EOF is a form that was cut off.
			return event.encode(len(body)), nil
		}
		if err != nil {
			return nil, errUnreadable(badPart)
		}
		if err := event.addPart(part); err != nil {
			return nil, err
		}
	}
}

// addPart adds a part as text, or as a file if it has a file name or is not UTF-8.
func (o *object) addPart(part *multipart.Part) error {
	content, err := io.ReadAll(part)
	if err != nil {
		return errUnreadable(badPart)
	}
	if part.FileName() == "" && utf8.Valid(content) {
		return o.addText(part.FormName(), string(content))
	}
	file := &node{kind: objectNode, children: []*node{
		{name: "filename", text: part.FileName()},
		{name: "content_type", text: cmp.Or(part.Header.Get("Content-Type"), "application/octet-stream")},
		{name: "base64", text: base64.StdEncoding.EncodeToString(content)},
	}}
	return o.add(part.FormName(), file)
}

// badPart stands in for the reader's errors. Those quote the body, and refusals are logged.
const badPart = "a part is malformed; each needs the Content-Type's boundary, headers, an empty line and content"

func errUnreadable(cause string) error {
	return fault.New(fault.Invalid, "the multipart form cannot be read: %s", cause)
}
