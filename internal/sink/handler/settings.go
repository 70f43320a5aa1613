package handlersink

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/schema"
)

// settings is a handler's config, from which the handler takes its own keys.
type settings struct {
	rest     map[string]json.RawMessage
	problems schema.Problems
}

func readSettings(raw json.RawMessage) *settings {
	s := new(settings)
	if len(raw) > 0 && json.Unmarshal(raw, &s.rest) != nil {
		s.report("", "must be an object")
	}
	if s.rest == nil {
		s.rest = map[string]json.RawMessage{}
	}
	return s
}

func configProblem(key, message string) schema.Problem {
	return schema.Problem{Key: strings.TrimSuffix("config."+key, "."), Message: message}
}

func (s *settings) report(key, message string) {
	s.problems = append(s.problems, configProblem(key, message))
}

// text takes a key out. A number is read as its digits, as YAML does not quote a room's.
func (s *settings) text(key string) (text string) {
	raw, found := s.rest[key]
	delete(s.rest, key)
	var number json.Number
	if found && json.Unmarshal(raw, &text) != nil && json.Unmarshal(raw, &number) != nil {
		s.report(key, "must be a string")
	}
	return text + string(number)
}

func (s *settings) required(key, what string) string {
	before := len(s.problems)
	text := s.text(key)
	if text == "" && len(s.problems) == before {
		s.report(key, "is missing; it is "+what)
	}
	return text
}

// refuseRest reports the keys that were not taken.
func (s *settings) refuseRest(advice string) {
	for _, key := range slices.Sorted(maps.Keys(s.rest)) {
		s.report(fmt.Sprintf("%.60s", key), "is an unknown key; "+advice)
	}
}

func (s *settings) restJSON() json.RawMessage {
	raw, _ := json.Marshal(s.rest) // It was read from JSON.
	return raw
}

// anyURL stands in where there is no destination, or a bad one.
const anyURL = "http://localhost"

// delivery takes the destination from one key, and reads all that remain as delivery keys.
func (s *settings) delivery(sub *subscription, urlKey string) schema.Queue {
	url := s.required(urlKey, "the URL to send to")
	if err := schema.CheckURL(url); err != nil {
		if url != "" {
			s.report(urlKey, err.Error())
		}
		url = anyURL
	}
	q, err := schema.ParseDelivery(sub.ID, url, s.restJSON(), sub.Configured)
	problems, _ := errors.AsType[schema.Problems](err)
	for _, p := range problems {
		s.report(p.Key, p.Message)
	}
	return q
}

// localQueue returns the queue of a handler that sends no request, and so has no URL.
func localQueue(id string) schema.Queue {
	q, _ := schema.ParseDelivery("defaults", anyURL, nil, true) // Nothing in it can be wrong.
	q.ID, q.URLs, q.MaxItems = id, nil, 1000
	return q
}
