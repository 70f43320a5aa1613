package otlp

import (
	"bytes"
	"mime"
	"net/http"
	"strings"

	"go.opentelemetry.io/collector/pdata/plog"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/split"
)

// maxElements is the most records, attributes and array elements in a request, and in all that are being decoded at
// once. An empty one takes two bytes in a body, but up to 200 in memory.
const maxElements = 1_000_000

// encoding is one of OTLP's two encodings.
type encoding struct {
	contentType string
	unmarshaler plog.Unmarshaler
	// measure checks a body as far as that takes no memory. It returns the message, and about how many elements it has.
	measure func(body []byte) (message []byte, elements int, err error)
}

var (
	protobufEncoding = &encoding{"application/x-protobuf", &plog.ProtoUnmarshaler{}, measureProtobuf}
	jsonEncoding     = &encoding{"application/json", &plog.JSONUnmarshaler{}, measureJSON}
)

func encodingOf(r *http.Request) (*encoding, error) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // A malformed one is refused below.
	switch mediaType {
	case protobufEncoding.contentType, "application/protobuf":
		return protobufEncoding, nil
	case jsonEncoding.contentType:
		return jsonEncoding, nil
	}
	return nil, fault.New(fault.Encoding,
		"OTLP over HTTP needs the Content-Type application/x-protobuf or application/json, not %.60q", mediaType)
}

// explain words an error of the unmarshaler, less its excerpt of the body, because refusals are logged.
func explain(err error) error {
	cause, _, _ := strings.Cut(err.Error(), ", error found in")
	switch {
	case strings.HasPrefix(cause, "ID.UnmarshalJSONIter"):
		cause = "write a traceId as 32 digits and a spanId as 16, in hex, not base64"
	case strings.HasPrefix(cause, "ReadObject"):
		cause = `another value stands where an object belongs; write a body or an attribute's value as {"stringValue":"text"}`
	}
	return malformed(cause)
}

func malformed(cause string) error {
	return fault.New(fault.Invalid, "the body is not an OTLP ExportLogsServiceRequest: %.300s", cause)
}

var resourceLogsPaths = [...]field.Path{field.MustParse("resourceLogs"), field.MustParse("resource_logs")}

func measureJSON(body []byte) (_ []byte, elements int, err error) {
	scanner := split.NewScanner(split.Values, body)
	values, err := scanner.Next(nil, 2)
	if err != nil {
		return nil, 0, err
	}
	if len(values) != 1 || values[0].Data[0] != '{' {
		return nil, 0, malformed("it must be one JSON object")
	}
	object := values[0].Data
	members := field.Enter(object, 0)
	if members.Next() && resourceLogsPaths[0].Get(object) == nil && resourceLogsPaths[1].Get(object) == nil {
		// OTLP ignores unknown keys, so a plain event would be answered with success and stored nowhere.
		return nil, 0, malformed("it has no resourceLogs; post plain events to this path without /v1/logs")
	}
	// An attribute is two objects, and the unmarshaler takes a null for an empty one.
	objects := bytes.Count(object, []byte("{")) + bytes.Count(object, []byte("null"))
	return object, objects / 2, nil
}

// message is a protobuf message of OTLP, as far as measuring needs to know it.
type message uint8

const (
	notMessage message = iota
	request
	resourceLogs
	resource
	entityRef
	entityKey // a string, but one that repeats
	scopeLogs
	scope
	logRecord
	keyValue
	anyValue
	element // an anyValue in an array
	arrayValue
	keyValueList
)

// children gives the message in each field, by its number in opentelemetry-proto.
var children = [...][8]message{
	request:      {1: resourceLogs},
	resourceLogs: {1: resource, 2: scopeLogs},
	resource:     {1: keyValue, 3: entityRef},
	entityRef:    {3: entityKey, 4: entityKey},
	scopeLogs:    {1: scope, 2: logRecord},
	scope:        {3: keyValue},
	logRecord:    {5: anyValue, 6: keyValue},
	keyValue:     {2: anyValue},
	anyValue:     {5: arrayValue, 6: keyValueList},
	element:      {5: arrayValue, 6: keyValueList},
	arrayValue:   {1: element},
	keyValueList: {1: keyValue},
}

// oldScopeLogs is the field in which early versions of OTLP put scopeLogs. The unmarshaler still reads it.
const oldScopeLogs = 1000

// maxMessageDepth is the unmarshaler's own limit. It allows some 30 levels of maps in a value.
const maxMessageDepth = 100

func childOf(parent message, number protowire.Number) message {
	switch {
	case int(number) < len(children[parent]):
		return children[parent][number]
	case parent == resourceLogs && number == oldScopeLogs:
		return scopeLogs
	}
	return notMessage
}

func measureProtobuf(body []byte) ([]byte, int, error) {
	elements, err := countElements(body, request, 1)
	return body, elements, err
}

// countElements returns the number of repeated fields within a message. It stops once there are too many.
func countElements(b []byte, parent message, depth int) (int, error) {
	if depth > maxMessageDepth {
		return 0, fault.New(fault.Invalid, "a value nests too deep; keep to 30 levels of maps and arrays")
	}
	elements := 0
	for len(b) > 0 && elements <= maxElements {
		number, content, length := consumeField(b)
		if length < 0 {
			return 0, malformed("its protobuf is malformed or cut short")
		}
		b = b[length:]
		child := childOf(parent, number)
		if child != notMessage && child != anyValue {
			elements++
		}
		if child == notMessage || child == entityKey {
			continue
		}
		within, err := countElements(content, child, depth+1)
		if err != nil {
			return 0, err
		}
		elements += within
	}
	return elements, nil
}

// consumeField returns the first field of a message, with its content if it has a length. The length of the whole
// field is negative if it is malformed.
func consumeField(b []byte) (number protowire.Number, content []byte, length int) {
	number, wireType, tagLength := protowire.ConsumeTag(b)
	switch {
	case tagLength < 0:
		return 0, nil, tagLength
	case wireType == protowire.BytesType:
		content, length = protowire.ConsumeBytes(b[tagLength:])
	default:
		length = protowire.ConsumeFieldValue(number, wireType, b[tagLength:])
	}
	if length < 0 {
		return 0, nil, length
	}
	return number, content, tagLength + length
}
