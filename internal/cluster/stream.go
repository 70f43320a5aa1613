package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// stream is a JetStream stream whose subjects are a prefix and one token, a name.
// It has no consumers: they would be more state to fail over, and reading must not consume.
type stream struct {
	*connection
	follower
	config jetstream.StreamConfig
	prefix string
	share  share
	handle jetstream.Stream
	opened *jetstream.StreamInfo // as open found it
	usage  usage
	health health
}

// message is a stored message, or news of one.
type message struct {
	name   string
	seq    uint64
	at     time.Time // by the clock of the server that stored it
	header nats.Header
	data   []byte
}

func newStream(conn *connection, kind string, part share) *stream {
	prefix := conn.Name + "." + kind + "."
	return &stream{connection: conn, prefix: prefix, share: part, config: jetstream.StreamConfig{
		Name: conn.Name + "_" + kind, Subjects: []string{prefix + "*"}, Replicas: conn.Replicas,
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, AllowDirect: true, Duplicates: 6 * outageTimeout,
		RePublish: &jetstream.RePublish{Source: prefix + ">", Destination: conn.Name + ".news." + kind + ".>"},
		Metadata:  map[string]string{metaFormat: currentFormat, metaIdentity: rand.Text()},
	}}
}

// subject escapes a name, which may be any bytes, as one token.
func (s *stream) subject(name string) string {
	return s.prefix + strings.ReplaceAll(url.QueryEscape(name), ".", "%2E")
}

func (s *stream) nameOf(subject string) string {
	// A subject that Bulkhub did not write may give "", which names nothing.
	name, _ := url.QueryUnescape(strings.TrimPrefix(subject, s.prefix))
	return name
}

// open makes the stream if it is new, and follows it from then on.
func (s *stream) open() error {
	err := s.lookUp()
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = s.create()
		if err == nil {
			err = s.lookUp()
		}
	}
	if errors.As(err, new(permanentError)) {
		return err
	}
	if err != nil {
		return fmt.Errorf("the stream %s, with %d replicas: %w", s.config.Name, s.Replicas, err)
	}
	if err := s.check(s.opened.Config); err != nil {
		return err
	}
	if err := s.releaseMeasuredStorage(); err != nil {
		return err
	}
	return s.follow()
}

func (s *stream) lookUp() error {
	return s.attempt(func(ctx context.Context) error {
		handle, err := s.js.Stream(ctx, s.config.Name)
		if err == nil {
			s.handle, s.opened = handle, handle.CachedInfo()
		}
		return err
	})
}

// check refuses a stream that is not ours, or that was edited to drop messages.
func (s *stream) check(found jetstream.StreamConfig) error {
	format := found.Metadata[metaFormat]
	keepsMessages := found.Retention == jetstream.LimitsPolicy && found.MaxAge == 0 &&
		found.Discard == jetstream.DiscardNew && max(found.MaxMsgsPerSubject, 0) == s.config.MaxMsgsPerSubject
	switch {
	case format == "":
		return permanentf("NATS has a stream %s that Bulkhub did not make; choose another cluster.name", found.Name)
	case format != currentFormat && format != previousFormat:
		return permanentf("the stream %s has format %.20q, from a newer release of Bulkhub, and is left untouched; "+
			"run that release or a later one", found.Name, format)
	case !keepsMessages:
		return permanentf("the stream %s was edited so that it drops messages; set its retention, max_age, discard "+
			"and max_msgs_per_subject back to limits, 0, new and %d", found.Name, s.config.MaxMsgsPerSubject)
	}
	return nil
}

// warnOfSettings logs what the stream's operator may want to change.
func (s *stream) warnOfSettings() {
	found := s.opened.Config
	if found.Replicas != s.Replicas {
		s.Logger.Warn("the stream keeps the replicas that it has; change them with `nats stream edit --replicas`",
			"stream", found.Name, "has", found.Replicas, "configured", s.Replicas)
	}
	if s.share == logShare && limitOf(found) == 0 {
		s.Logger.Warn("a backlog could fill NATS, which then stops; cap the stream with `nats stream edit --max-bytes`",
			"stream", found.Name)
	}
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
	switch w.guard {
	case "":
	case w.name: // This form of the condition has one header, which no server is known to overlook.
		options = append(options, jetstream.WithExpectLastSequencePerSubject(w.guardSeq))
	default:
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
	case code == codeAccountFull, code == codeServerFull,
		code == codeStoreFailed && strings.Contains(err.Error(), "maximum"):
		s.health.recordFull()
		return 0, errFull
	}
	return 0, err
}

// info returns the leader's report on the stream.
func (s *stream) info(ctx context.Context, options ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	asked := time.Now()
	info, err := s.handle.Info(ctx, options...)
	switch {
	case err != nil:
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			err = fmt.Errorf("NATS has no stream %s; if it was deleted, restart this node", s.config.Name)
		}
		return nil, err
	case info.Cluster != nil && info.Cluster.Leader == "":
		return nil, errors.New("the stream " + s.config.Name + " has no leader")
	case identityOf(info.Config) != identityOf(s.opened.Config):
		s.health.abandon()
		return nil, errReplaced
	}
	s.versions.recordLeader(info)
	s.usage.observe(info, asked)
	return info, nil
}
