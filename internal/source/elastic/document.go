package elasticsource

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// documentReply says that a document is queued. Clients insist on the numbers, which are not yet known.
type documentReply struct {
	Index       string `json:"_index"`
	ID          string `json:"_id"`
	Version     int    `json:"_version"`
	Result      string `json:"result"`
	Shards      shards `json:"_shards"`
	SeqNo       int    `json:"_seq_no"`
	PrimaryTerm int    `json:"_primary_term"`
}

type shards struct {
	Total      int `json:"total"`
	Successful int `json:"successful"`
	Failed     int `json:"failed"`
}

// indexDocument serves _doc. A document with no _id is created, as on a server, so that a data stream takes it.
func (s *source) indexDocument(w http.ResponseWriter, r request) error {
	hasID := r.PathValue("doc") != "" ||
		slices.ContainsFunc(r.bulkQueues(), func(q *schema.Queue) bool { return q.IDField != "" })
	switch opType := r.URL.Query().Get("op_type"); {
	case opType == "create", opType == "" && !hasID:
		return s.storeDocument(w, r, split.Create)
	case opType == "index", opType == "":
		return s.storeDocument(w, r, split.Index)
	}
	return fault.New(fault.Invalid, "op_type must be index or create")
}

// createDocument serves _create.
func (s *source) createDocument(w http.ResponseWriter, r request) error {
	return s.storeDocument(w, r, split.Create)
}

func (s *source) storeDocument(w http.ResponseWriter, r request, verb split.Verb) error {
	line, err := documentAction(r.Request, verb)
	if err != nil {
		return err
	}
	body, err := s.daemon.Bodies.Read(w, r.Request)
	if err != nil {
		return err
	}
	defer body.Release()
	r.write.IDs = ingest.RequestIDs(r.Request, body.Bytes)
	document, err := oneObject(body.Bytes)
	if err != nil {
		return err
	}
	if err := r.route.Inherit(r.Header, len(document)); err != nil {
		return err
	}
	items := []queue.Item{{Kind: queue.Action, Data: slices.Concat(line, []byte("\n"), document)}}
	var refusal error
	r.write.Refused = func(_ int, err error) { refusal = err }
	r.write.Stamp(items)
	id := documentID(r, &items[0])
	if err := r.write.Add(r.route, items); err != nil {
		return err
	}
	if err := r.write.Commit(); err != nil || refusal != nil {
		return cmp.Or(err, refusal)
	}
	server.WriteJSON(w, http.StatusCreated, documentReply{
		Index: r.PathValue("index"), ID: id, Version: 1, Result: "created", Shards: shards{1, 1, 0}, PrimaryTerm: 1,
	})
	return nil
}

// documentID returns the _id that the document will have in the first bulk queue, or else the event's id.
func documentID(r request, it *queue.Item) string {
	for _, target := range r.route.Targets {
		if target.Input.Bulk {
			return cmp.Or(string(target.Input.Indexing.ID(it)), it.ID.String())
		}
	}
	return cmp.Or(r.PathValue("doc"), it.ID.String())
}

// documentAction returns the action line that says what a document's URL does.
func documentAction(r *http.Request, verb split.Verb) ([]byte, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot read the query: %v", err)
	}
	members, err := readDefaults(r.PathValue("index"), query)
	if err != nil {
		return nil, err
	}
	if id := r.PathValue("doc"); id != "" {
		members = append(members, member{"_id", quote(id)})
	}
	if query.Has("version_type") {
		members = append(members, member{"version_type", quote(query.Get("version_type"))})
	}
	for _, key := range [...]string{"version", "if_seq_no", "if_primary_term"} {
		if !query.Has(key) {
			continue
		}
		number, err := strconv.ParseUint(query.Get(key), 10, 63)
		if err != nil {
			return nil, fault.New(fault.Invalid, "%s must be a whole number", key)
		}
		members = append(members, member{key, strconv.AppendUint(nil, number, 10)})
	}
	line := indexing.OpenAction(nil, verb)
	for _, m := range members {
		line = append(indexing.AppendKey(line, m.key), m.value...)
	}
	line = append(line, "}}"...)
	_, err = split.ParseAction(line)
	return line, err
}

// oneObject returns a body's one JSON object, on one line.
func oneObject(body []byte) ([]byte, error) {
	scanner := split.NewScanner(split.Values, body)
	items, err := scanner.Next(nil, 2)
	if err != nil {
		return nil, err
	}
	if len(items) != 1 || items[0].Data[0] != '{' {
		return nil, fault.New(fault.Invalid, "the body must be one JSON object; send several documents to _bulk")
	}
	return items[0].Data, nil
}
