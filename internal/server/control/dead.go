package control

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
)

func deadLetters(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	// r.URL.Query would drop the ids of a query that it dislikes, and so select everything.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the query: %v", err)
	}
	ids, err := parseIDs(query["id"])
	if err != nil {
		return err
	}
	letters := q.Dead().Items(r.Context())
	if ids != nil {
		letters = only(letters, ids, q.ID())
	}
	return streamItems(w, r, letters)
}

// only yields the letters with the ids, and then an error if any is missing.
func only(letters iter.Seq2[queue.Item, error], ids []queue.ID, queueID string) iter.Seq2[queue.Item, error] {
	return func(yield func(queue.Item, error) bool) {
		missing := make(map[queue.ID]bool, len(ids))
		for _, id := range ids {
			missing[id] = true
		}
		for letter, err := range letters {
			if err == nil && !missing[letter.ID] {
				continue
			}
			delete(missing, letter.ID)
			if !yield(letter, err) || err != nil || len(missing) == 0 {
				return
			}
		}
		for _, id := range ids {
			if missing[id] {
				yield(queue.Item{}, fault.New(fault.NotFound, "%s has no dead letter %s; see `hubctl dead list %[1]s`", queueID, id))
				return
			}
		}
	}
}

func removeDead(remove func(engine.DeadLetters, context.Context, []queue.ID) (uint64, error)) handler[*engine.Queue] {
	return func(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
		var which ctl.Selection
		if err := server.ReadJSON(r, maxRequest, &which); err != nil {
			return err
		}
		if which.All == (len(which.IDs) > 0) {
			return fault.New(fault.Invalid, `give either {"ids":[…]} or {"all":true}`)
		}
		ids, err := parseIDs(which.IDs)
		if err != nil {
			return err
		}
		n, err := remove(q.Dead(), r.Context(), ids)
		return replyCount(w, n, err)
	}
}

// parseIDs returns nil for none.
func parseIDs(texts []string) (ids []queue.ID, _ error) {
	for _, text := range texts {
		id, err := queue.ParseID(text)
		if err != nil {
			return nil, fault.New(fault.Invalid, "%v", err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}
