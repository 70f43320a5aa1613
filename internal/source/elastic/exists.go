package elasticsource

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/server"
	elasticsink "github.com/bulkhub/bulkhub/internal/sink/elastic"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	catTemplates = "_cat/templates/"
	// lookupTimeout is well within the time that shippers wait for an answer.
	lookupTimeout = 3 * time.Second
)

// oneName matches the path of one template, policy or pipeline. Only such a question goes to the destination, since
// it is asked with the queue's credentials.
var oneName = regexp.MustCompile(`^(_template|_index_template|_component_template|_ilm/policy|_ingest/pipeline|` +
	`_plugins/_ism/policies|_opendistro/_ism/policies)/\.?[\w@+-][\w.@+-]{0,254}$`)

// answerExists says whether the destination has a template, a policy or a pipeline, and nothing of what it holds.
func (s *source) answerExists(w http.ResponseWriter, r request, path string) error {
	if s.exists(r, path) {
		return answer(w, `{}`)
	}
	// This is an answer and no refusal, so it is not returned as an error.
	server.WriteJSON(w, http.StatusNotFound, struct {
		Error  cause `json:"error"`
		Status int   `json:"status"`
	}{
		cause{Type: "resource_not_found_exception", Reason: "the cluster has no /" + path + "; install it there"},
		http.StatusNotFound,
	})
	return nil
}

// listTemplate answers _cat/templates/NAME, which lists templates of both kinds.
func (s *source) listTemplate(w http.ResponseWriter, r request, name string) error {
	paths := []string{"_index_template/" + name, "_template/" + name}
	listed := oneName.MatchString(paths[0]) && s.exists(r, paths...)
	format := r.URL.Query().Get("format")
	asJSON := format == "json" || format == "" && strings.Contains(r.Header.Get("Accept"), "json")
	switch {
	case asJSON && listed:
		return answer(w, fmt.Sprintf(`[{"name":%q}]`, name))
	case asJSON:
		return answer(w, `[]`)
	}
	w.Header().Set("Content-Type", "text/plain; charset=UTF-8")
	if listed {
		_, _ = fmt.Fprintln(w, name) // The caller has gone.
	}
	return nil
}

// exists is false if the destination of one of the request's bulk queues has none of the paths. Where that cannot be
// found out it is true, so that a shipper can start during an outage.
func (s *source) exists(r request, paths ...string) bool {
	ctx, cancel := context.WithTimeout(r.Context(), lookupTimeout)
	defer cancel()
	for _, q := range r.bulkQueues() {
		found, err := existsAt(ctx, q, paths)
		if err == nil && !found {
			return false
		}
		if err != nil {
			s.logLookup.Do(func() {
				s.logger.Warn("a shipper looked for a template, policy or pipeline, which hubd cannot check; "+
					"make sure that the cluster has it", "queue", q.ID, "path", fmt.Sprintf("%.200s", paths[0]), "error", err)
			})
		}
	}
	return true
}

func existsAt(ctx context.Context, q *schema.Queue, paths []string) (bool, error) {
	for _, path := range paths {
		if !oneName.MatchString(path) {
			return false, errors.New("only one template, policy or pipeline is looked up, by its whole name")
		}
		if found, err := elasticsink.Exists(ctx, *q, "/"+path); found || err != nil {
			return found, err
		}
	}
	return false, nil
}
