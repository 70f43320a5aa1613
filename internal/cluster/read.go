package cluster

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// query asks for the last message of a subject, or for those from a number on.
type query struct {
	Last     string `json:"last_by_subj,omitempty"`
	Next     string `json:"next_by_subj,omitempty"`
	Seq      uint64 `json:"seq,omitempty"`
	Batch    int    `json:"batch,omitempty"`
	MaxBytes int    `json:"max_bytes,omitempty"`
}

// askLeader returns one message, whose seq is 0 if there is none. nats.go would
// ask any replica, which may not have the latest yet.
func (s *stream) askLeader(q query) (m message, err error) {
	request, _ := json.Marshal(q) // It has only strings and numbers.
	err = s.retry(func(ctx context.Context) error {
		answer, err := s.nc.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+s.config.Name, request)
		if err != nil {
			return err
		}
		m, err = s.parseLeaderReply(answer.Data)
		return err
	})
	return m, err
}

func (s *stream) parseLeaderReply(data []byte) (message, error) {
	var reply struct {
		Error   *jetstream.APIError
		Message struct {
			Subject    string
			Seq        uint64
			Time       time.Time
			Hdrs, Data []byte
		}
	}
	if err := json.Unmarshal(data, &reply); err != nil {
		return message{}, err
	}
	if reply.Error != nil && reply.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
		return message{}, reply.Error
	}
	got := reply.Message
	m := message{name: s.nameOf(got.Subject), seq: got.Seq, at: got.Time, data: got.Data}
	var err error
	if len(got.Hdrs) > 0 {
		m.header, err = nats.DecodeHeadersMsg(got.Hdrs)
	}
	return m, err
}

// read returns up to n of a subject's messages from a number on, and about 1 MiB
// at most. With fromLeader, or if a replica has none, it returns the leader's first.
func (s *stream) read(subject string, from uint64, n int, fromLeader bool) ([]message, error) {
	q := query{Next: subject, Seq: max(from, 1)}
	if !fromLeader && s.health.outage(outageTimeout) == nil {
		if found := s.askReplica(q, n); len(found) > 0 {
			return found, nil
		}
	}
	m, err := s.askLeader(q)
	if err != nil || m.seq == 0 {
		return nil, err
	}
	return []message{m}, nil
}

// askReplica returns as much of the answer as arrives whole.
func (s *stream) askReplica(q query, n int) (found []message) {
	q.Batch, q.MaxBytes = n, 1<<20
	request, _ := json.Marshal(q)
	inbox, err := s.nc.SubscribeSync(s.nc.NewInbox())
	if err != nil {
		return nil
	}
	defer func() { _ = inbox.Unsubscribe() }() // It fails only on a closed connection.
	err = s.nc.PublishRequest(jetstream.DefaultAPIPrefix+"DIRECT.GET."+s.config.Name, inbox.Subject, request)
	if err != nil {
		return nil
	}
	last := "0"
	for {
		reply, err := inbox.NextMsg(attemptTimeout / 2)
		// Each names the one before, which shows if a reconnect has dropped any.
		if err != nil || reply.Header.Get("Status") != "" || lastValue(reply.Header, jetstream.LastSequenceHeader) != last {
			return found
		}
		found = append(found, s.parse(reply))
		last = lastValue(reply.Header, jetstream.SequenceHeader)
	}
}

func lastValue(h nats.Header, name string) string {
	if values := h.Values(name); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// parse reads a message that was republished, or that a replica sent.
func (s *stream) parse(m *nats.Msg) message {
	seq, _ := strconv.ParseUint(lastValue(m.Header, jetstream.SequenceHeader), 10, 64) // 0 is before every message.
	at, _ := time.Parse(time.RFC3339Nano, lastValue(m.Header, jetstream.TimeStampHeaer))
	return message{s.nameOf(lastValue(m.Header, jetstream.SubjectHeader)), seq, at, m.Header, m.Data}
}
