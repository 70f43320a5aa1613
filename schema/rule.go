package schema

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// document is the one home of every key, fixed default and rule about a single
// value. A $comment in it is the advice for a value that breaks the rule
// beside it, and writeOnly marks a secret.
//
//go:embed hub.schema.json
var document []byte

// JSON returns the JSON Schema of the configuration.
func JSON() []byte { return bytes.Clone(document) }

// CheckID says why id cannot name a queue or a subscription, or returns nil.
func CheckID(id string) error {
	if err := rules().queue.keys["id"].check(id, nil); err != nil {
		return fault.New(fault.Invalid, "an id %v", err)
	}
	return nil
}

// CheckURL says why a URL cannot be a destination, or returns nil. The error is a sentence that lacks its subject.
func CheckURL(text string) error { return rules().queue.keys["url"].elem.check(text, nil) }

// rule is what the JSON Schema says about one value, with $ref followed.
type rule struct {
	schema   *jsonschema.Schema
	fallback string // the default, as a user would write it
	advice   string
	secret   bool
	isPath   bool
	isURL    bool
	choices  []any
	min, max *big.Rat
	above    *big.Rat

	keys     map[string]*rule
	required []string
	name     *rule // of a map's keys
	elem     *rule // of a list's items or a map's values
	minItems int
}

type ruleSet struct {
	config, queue *rule
	// handler has the delivery keys of a handler's settings, where the destination is under a key of its own.
	handler *rule
}

var rules = sync.OnceValue(func() ruleSet {
	const name = "bulkhub:///hub.schema.json"
	c := jsonschema.NewCompiler()
	c.ExtractAnnotations, c.AssertFormat = true, true
	c.Formats["http-url"] = isURL("http", "https")
	c.Formats["nats-url"] = isURL("nats", "tls", "ws", "wss")
	c.Formats["host-port"] = isHostPort
	if err := c.AddResource(name, bytes.NewReader(document)); err != nil {
		panic(err) // The document is part of the program.
	}
	at := func(pointer string) *rule { return newRule(c.MustCompile(name + pointer)) }
	handler := at("#/$defs/delivery")
	handler.required = nil
	delete(handler.keys, "url")
	return ruleSet{config: at(""), queue: at("#/$defs/queue"), handler: handler}
})

func newRule(s *jsonschema.Schema) *rule {
	if s == nil {
		return nil
	}
	r := cmp.Or(newRule(s.Ref), &rule{keys: map[string]*rule{}})
	r.schema = s
	if s.Default != nil {
		r.fallback = fmt.Sprint(s.Default)
	}
	r.advice = cmp.Or(s.Comment, r.advice)
	r.secret = r.secret || s.WriteOnly
	r.isPath = r.isPath || s.Format == "file-path"
	r.isURL = r.isURL || s.Format == "http-url"
	r.choices = append(r.choices, s.Enum...)
	r.min, r.max = cmp.Or(s.Minimum, r.min), cmp.Or(s.Maximum, r.max)
	r.above = cmp.Or(s.ExclusiveMinimum, r.above)
	for key, p := range s.Properties {
		r.keys[key] = newRule(p)
	}
	r.required = append(r.required, s.Required...)
	values, _ := s.AdditionalProperties.(*jsonschema.Schema)
	r.name = cmp.Or(newRule(s.PropertyNames), r.name)
	r.elem = cmp.Or(newRule(s.Items2020), newRule(values), r.elem)
	r.minItems = max(r.minItems, s.MinItems)
	return r
}

// check validates one value; unit writes a bound in the value's own terms.
// The validator's messages quote the value, which may be a secret, so the
// error is worded here.
func (r *rule) check(value any, unit func(float64) string) error {
	if r.schema.Validate(value) == nil {
		return nil
	}
	if r.advice != "" {
		return errors.New(r.advice)
	}
	if r.choices != nil {
		words := make([]string, len(r.choices))
		for i, choice := range r.choices {
			words[i] = fmt.Sprint(choice)
		}
		return errors.New("must be one of " + strings.Join(words, ", "))
	}
	var bounds []string
	bound := func(words string, limit *big.Rat) {
		if limit != nil {
			f, _ := limit.Float64()
			bounds = append(bounds, words+unit(f))
		}
	}
	bound("more than ", r.above)
	if r.above == nil {
		bound("at least ", r.min)
	}
	bound("at most ", r.max)
	return errors.New("must be " + cmp.Or(strings.Join(bounds, " and "), "more than empty text"))
}

func isURL(schemes ...string) func(any) bool {
	return func(v any) bool {
		text, _ := v.(string)
		u, err := url.Parse(text)
		return err == nil && slices.Contains(schemes, u.Scheme) && u.Hostname() != "" &&
			isPort(cmp.Or(u.Port(), "0")) && text == strings.TrimSpace(text)
	}
}

func isHostPort(v any) bool {
	text, _ := v.(string)
	host, port, err := net.SplitHostPort(text)
	return text == "" || err == nil && isPort(port) && !strings.ContainsAny(host, "/ ")
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}
