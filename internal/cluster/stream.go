package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The keys of a stream's metadata, and the one format that there is.
const (
	metaFormat    = "bulkhub_format"
	metaIdentity  = "bulkhub_identity"
	formatVersion = "1"
)

// stream is a JetStream stream whose subjects are a prefix and one token, a name.
// It has no consumers: they would be more state to fail over, and reading must not consume.
type stream struct {
	*link
	follower
	config   jetstream.StreamConfig
	prefix   string
	capped   bool // it is made with a limit that leaves room for others
	js       jetstream.JetStream
	handle   jetstream.Stream
	identity string // tells the stream from a later one of the same name
	health   health
}

// message is a stored message, or news of one.
type message struct {
	name   string
	seq    uint64
	at     time.Time // by the clock of the server that stored it
	header nats.Header
	data   []byte
}

func newStream(k *link, kind string) *stream {
	prefix := k.Name + "." + kind + "."
	return &stream{link: k, prefix: prefix, config: jetstream.StreamConfig{
		Name: k.Name + "_" + kind, Subjects: []string{prefix + "*"}, Replicas: k.Replicas,
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, AllowDirect: true, Duplicates: 6 * patience,
		RePublish: &jetstream.RePublish{Source: prefix + ">", Destination: k.Name + ".news." + kind + ".>"},
		Metadata:  map[string]string{metaFormat: formatVersion, metaIdentity: rand.Text()},
	}}
}

// subject escapes a name, which may be any bytes, as one token.
func (s *stream) subject(name string) string {
	return s.prefix + strings.ReplaceAll(url.QueryEscape(name), ".", "%2E")
}

func (s *stream) nameOf(subject string) string {
	name, _ := url.QueryUnescape(strings.TrimPrefix(subject, s.prefix)) // A stranger's subject gives "", which names nothing.
	return name
}

// open makes the stream if it is new, and follows it from then on.
func (s *stream) open() (err error) {
	if s.js, err = jetstream.New(s.nc); err != nil {
		return err
	}
	err = s.attempt(func(ctx context.Context) error {
		if s.handle, err = s.js.Stream(ctx, s.config.Name); errors.Is(err, jetstream.ErrStreamNotFound) {
			s.handle, err = s.create(ctx)
		}
		return err
	})
	if errorCode(err) == codeNotClustered {
		return misfitf("replicas is %d, but NATS is a single server; run it as a cluster, or set replicas: 1", s.Replicas)
	} else if err != nil {
		return fmt.Errorf("the stream %s, with %d replicas: %w", s.config.Name, s.Replicas, err)
	}
	found := s.handle.CachedInfo().Config
	if err := s.check(found); err != nil {
		return err
	}
	s.identity = found.Metadata[metaIdentity]
	return s.follow()
}

// create keeps a capped stream to nine tenths of what its account has left. Once
// all of NATS is full, no lease can be taken, and so nothing could drain.
func (s *stream) create(ctx context.Context) (jetstream.Stream, error) {
	config := s.config
	if s.capped {
		account, err := s.js.AccountInfo(ctx)
		if err != nil {
			return nil, err
		}
		if limit := account.Limits.MaxStore; limit > 0 {
			left := limit - int64(max(account.Store, account.ReservedStore))
			config.MaxBytes = max(1, left/10*9/int64(s.Replicas))
		}
	}
	return s.js.CreateStream(ctx, config)
}

// check refuses a stream that is not ours, or that was edited to drop messages.
func (s *stream) check(found jetstream.StreamConfig) error {
	switch format := found.Metadata[metaFormat]; {
	case format == "":
		return misfitf("NATS has a stream %s that Bulkhub did not make; choose another cluster.name", found.Name)
	case format != formatVersion:
		return misfitf("the stream %s has format %.20q, from a newer release of Bulkhub, and is left untouched; run that release or a later one", found.Name, format)
	case found.Retention != jetstream.LimitsPolicy || found.MaxAge != 0 || found.Discard != jetstream.DiscardNew || max(found.MaxMsgsPerSubject, 0) != s.config.MaxMsgsPerSubject:
		return misfitf("the stream %s was edited so that it drops messages; set its retention, max_age, discard and max_msgs_per_subject back to limits, 0, new and %d", found.Name, s.config.MaxMsgsPerSubject)
	case found.Replicas != s.Replicas:
		s.Logger.Warn("the stream keeps the replicas that it has; change them with `nats stream edit --replicas`", "stream", found.Name, "has", found.Replicas, "configured", s.Replicas)
	}
	if s.capped && found.MaxBytes <= 0 {
		s.Logger.Warn("a backlog could fill NATS, which then stops; cap the stream with `nats stream edit --max-bytes`", "stream", found.Name)
	}
	return nil
}

// write is a message to store.
type write struct {
	name   string
	header nats.Header
	data   []byte
	// id makes a repeat of a write that was stored, but not acknowledged, harmless.
	id string
	// If guard is set, the write is stored only while the last message of that name is number guardSeq.
	guard    string
	guardSeq uint64
}

// publish returns a write's number once a quorum holds it.
func (s *stream) publish(w write) (seq uint64, err error) {
	err = s.retry(func(ctx context.Context) error {
		seq, err = s.publishOnce(ctx, w)
		return err
	})
	return seq, err
}

func (s *stream) publishOnce(ctx context.Context, w write) (uint64, error) {
	options := []jetstream.PublishOpt{jetstream.WithRetryAttempts(0), jetstream.WithMsgID(w.id)}
	if w.guard != "" {
		options = append(options, jetstream.WithExpectLastSequenceForSubject(w.guardSeq, s.subject(w.guard)))
	}
	ack, err := s.js.PublishMsg(ctx, &nats.Msg{Subject: s.subject(w.name), Header: w.header, Data: w.data}, options...)
	switch code := errorCode(err); {
	case err == nil:
		return ack.Sequence, nil
	case code == jetstream.JSErrCodeStreamWrongLastSequence:
		return 0, errConflict
	case code == jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return 0, errBusy
	case code == codeAccountFull, code == codeServerFull, code == codeStoreFailed && strings.Contains(err.Error(), "maximum"):
		s.health.recordFull()
		return 0, errFull
	}
	return 0, err
}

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
		var reply struct {
			Error   *jetstream.APIError
			Message struct {
				Subject    string
				Seq        uint64
				Time       time.Time
				Hdrs, Data []byte
			}
		}
		switch err := json.Unmarshal(answer.Data, &reply); {
		case err != nil:
			return err
		case reply.Error != nil && reply.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound:
			return reply.Error
		}
		got := reply.Message
		if m = (message{name: s.nameOf(got.Subject), seq: got.Seq, at: got.Time, data: got.Data}); len(got.Hdrs) > 0 {
			m.header, err = nats.DecodeHeadersMsg(got.Hdrs)
		}
		return err
	})
	return m, err
}

// read returns up to n of a subject's messages from a number on, and about 1 MiB
// at most. With fromLeader, or if a replica has none, it returns the leader's first.
func (s *stream) read(subject string, from uint64, n int, fromLeader bool) ([]message, error) {
	q := query{Next: subject, Seq: max(from, 1)}
	if !fromLeader && s.health.outage(patience) == nil {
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
	if s.nc.PublishRequest(jetstream.DefaultAPIPrefix+"DIRECT.GET."+s.config.Name, inbox.Subject, request) != nil {
		return nil
	}
	for last := "0"; ; {
		reply, err := inbox.NextMsg(attemptTimeout / 2)
		// Each names the one before, which shows if a reconnect has dropped any.
		if err != nil || reply.Header.Get("Status") != "" || lastValue(reply.Header, jetstream.LastSequenceHeader) != last {
			return found
		}
		found, last = append(found, s.parse(reply)), lastValue(reply.Header, jetstream.SequenceHeader)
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

// info returns the leader's account of the stream.
func (s *stream) info(ctx context.Context, options ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	info, err := s.handle.Info(ctx, options...)
	switch {
	case err != nil:
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			err = fmt.Errorf("NATS has no stream %s; if it was deleted, restart this node", s.config.Name)
		}
		return nil, err
	case info.Cluster != nil && info.Cluster.Leader == "":
		return nil, errors.New("the stream " + s.config.Name + " has no leader")
	case info.Config.Metadata[metaIdentity] != s.identity:
		s.health.abandon()
		return nil, errReplaced
	}
	return info, nil
}
