package control

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/queue"
)

var errNoRecord = errors.New("this is not a record as `export --json` and `dead list --json` print them, " +
	"with a kind and a body; for plain events use `hubctl publish`")

// record is a ctl.Item that may have been edited.
type record struct {
	ctl.Item
	// Body is a string or, if an edit has left it so, the JSON event itself.
	Body jsontext.Value `json:"body"`
}

// readRecord reads the next record. accepts returns why the queue cannot take an item.
func readRecord(in *jsontext.Decoder, accepts func(queue.Item) error) (queue.Item, error) {
	if in.PeekKind() == '[' {
		return queue.Item{}, errors.New("this is an array; give one record after another, as `jq -c '.[]'` prints them")
	}
	var r record
	if err := json.UnmarshalDecode(in, &r); err != nil {
		return queue.Item{}, explainRecordError(err)
	}
	it, err := r.item()
	if err != nil {
		return it, err
	}
	refusal := accepts(it)
	if refusal == nil || it.Kind != queue.Raw {
		return it, refusal
	}
	// A line that was kept as a dead letter because it was not JSON may have been mended.
	it.Kind = queue.JSON
	it.Data, err = oneLine(it.Data)
	if err != nil {
		return it, refusal
	}
	return it, accepts(it)
}

func explainRecordError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the record is cut short")
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("this is not JSON in UTF-8: %w", syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok || semantic.JSONPointer == "":
		return errNoRecord
	case semantic.GoType == reflect.TypeFor[time.Time]():
		return fmt.Errorf("%s must be an RFC 3339 time, such as 2027-01-02T10:00:00Z", semantic.JSONPointer[1:])
	default:
		return fmt.Errorf("%s has the wrong form, so %w", semantic.JSONPointer[1:], errNoRecord)
	}
}

// item gives a record that lacks an id a new one, and one that lacks a time the present.
func (r *record) item() (it queue.Item, err error) {
	it.Kind, it.Data, err = r.content()
	if err != nil {
		return it, err
	}
	it.ID = queue.NewIDs(1)
	if r.ID != "" {
		it.ID, err = queue.ParseID(r.ID)
		if err != nil {
			return it, err
		}
	}
	it.Time, err = r.arrival()
	if err != nil {
		return it, err
	}
	it.Meta, err = r.meta()
	return it, err
}

func (r *record) arrival() (int64, error) {
	arrived := r.Arrived // A dead letter's time is that of its rejection.
	if arrived.IsZero() {
		arrived = r.Time
	}
	if arrived.IsZero() {
		arrived = time.Now()
	}
	nanos := arrived.UnixNano()
	if nanos <= 0 || !time.Unix(0, nanos).Equal(arrived) {
		return 0, fmt.Errorf("the arrival time %s is not between the years 1970 and 2262", arrived.Format(time.RFC3339))
	}
	return nanos, nil
}

func (r *record) content() (queue.Kind, []byte, error) {
	body, err := r.body()
	if err != nil {
		return 0, nil, err
	}
	switch r.Kind {
	case ctl.Raw:
		return queue.Raw, body, nil
	case ctl.JSON:
		body, err = oneLine(body)
		return queue.JSON, body, err
	case ctl.Action:
		body, err = actionLines(body)
		return queue.Action, body, err
	case "":
		return 0, nil, errNoRecord
	default:
		return 0, nil, fmt.Errorf("the kind is %.40q, but must be json, action or raw", r.Kind)
	}
}

func (r *record) body() ([]byte, error) {
	hasText := len(r.Body) > 0 && r.Body.Kind() != 'n'
	switch {
	case r.Size > 0:
		return nil, errors.New("the record has a size, so its body is only a preview; export it whole")
	case hasText && r.Binary != nil:
		return nil, errors.New("the record has both body and body_base64; keep one")
	case r.Binary != nil:
		return r.Binary, nil
	case !hasText:
		return nil, errNoRecord
	case r.Body.Kind() == '"':
		return jsontext.AppendUnquote([]byte{}, r.Body)
	default:
		return r.Body, nil
	}
}

// oneLine checks a JSON value, and keeps its bytes unless it spans several lines.
func oneLine(value []byte) ([]byte, error) {
	value = bytes.Trim(value, " \t\r\n")
	var compact bytes.Buffer
	if !bytes.ContainsAny(value, "\r\n") && jsontext.Value(value).IsValid(jsontext.AllowDuplicateNames(true)) {
		return value, nil
	}
	if err := stdjson.Compact(&compact, value); err != nil {
		return nil, fmt.Errorf("the body is not JSON: %w", err)
	}
	if !utf8.Valid(value) {
		return nil, errors.New("the body is not JSON, because it is not UTF-8")
	}
	return compact.Bytes(), nil
}

// actionLines checks an action line and its document.
func actionLines(body []byte) ([]byte, error) {
	line, source, hasSource := bytes.Cut(bytes.TrimSpace(body), []byte("\n"))
	line = slices.Clip(bytes.TrimSpace(line))
	action, err := split.ParseAction(line)
	switch {
	case err != nil:
		return nil, err
	case action.Verb == split.Delete && hasSource:
		return nil, errors.New("the body has a line after a delete action, which takes no document")
	case action.Verb == split.Delete:
		return line, nil
	}
	source, err = oneLine(source)
	if err != nil || source[0] != '{' {
		return nil, errors.New("the body must be an action line, a line end, and one JSON object")
	}
	return slices.Concat(line, []byte("\n"), source), nil
}

// meta returns nil for a record that has nothing beside its body.
func (r *record) meta() (*queue.Meta, error) {
	texts := r.Type + r.Method + r.Path + r.Query + r.Sender + r.Topic
	if texts == "" && len(r.Tags)+len(r.Headers) == 0 && r.Hops == 0 && r.Fanout == 0 && !r.Verified {
		return nil, nil
	}
	if err := r.checkRequest(); err != nil {
		return nil, err
	}
	m := &queue.Meta{
		Type: r.Type, Tags: r.Tags, Hops: max(0, r.Hops), Fanout: max(0, r.Fanout),
		Method: r.Method, Path: r.Path, Query: r.Query, Sender: r.Sender, Verified: r.Verified, Topic: r.Topic,
	}
	if len(r.Headers) > 0 {
		m.Header = http.Header{}
	}
	for name, values := range r.Headers {
		name = http.CanonicalHeaderKey(name)
		m.Header[name] = append(m.Header[name], values...)
	}
	return m, nil
}

// checkRequest refuses what could never be sent, and would block its queue.
func (r *record) checkRequest() error {
	if r.Method != "" && !httpguts.ValidHeaderFieldName(r.Method) { // Both are tokens.
		return fmt.Errorf("%q is not an HTTP method", r.Method)
	}
	if strings.ContainsFunc(r.Path+r.Query, func(c rune) bool { return c == ' ' || unicode.IsControl(c) }) {
		return errors.New("the path and the query must be escaped as in a URL")
	}
	invalid := func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }
	for name, values := range r.Headers {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, invalid) {
			return fmt.Errorf("the header %q has a character that HTTP does not allow", name)
		}
	}
	return nil
}
