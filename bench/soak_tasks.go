package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func (s *soak) tasks() []task {
	const often = 100 * time.Millisecond
	publisher := func(path string, events int, streams ...string) task {
		return task{streams[0], often, func(int) error { return s.publish(path, events, streams...) }}
	}
	return []task{
		publisher("/queues/plain", 200, "plain"),
		publisher("/queues/keyed", 100, "keyed"),
		publisher("/queues/capped", 400, "capped"),
		publisher("/queues/search", 100, "search"),
		publisher("/queues/search/actions/_bulk", 100, "actions"),
		publisher("/publish/in", 5, "relay", "script"),
		publisher("/hooks/kept", 1, "forward", "worker"),
		{"push", time.Second / 2, func(int) error { return s.publish("/topics?topic=advice", 1, "push") }},
		{"client", often, s.viaClient},
		{"worker", time.Second, s.work},
		{"ping", time.Second, s.ping},
		{"subscriber", time.Second, s.briefSubscriber},
		{"subscription", time.Second, s.briefSubscription},
		{"dead letters", s.cycle / 6, s.handleDead},
		{"reload", s.cycle / 2, s.reload},
		{"outage", s.cycle, s.outage},
		{"sample", time.Second, s.sample},
		{"status", time.Second, s.askStatus},
	}
}

func (s *soak) askStatus(int) error {
	_, err := s.control.Queues(context.Background())
	return err
}

// outage takes all destinations down for the middle fifth of a cycle.
func (s *soak) outage(int) error {
	time.Sleep(2 * s.cycle / 5)
	s.ledger.down.Store(true)
	time.Sleep(s.cycle / 5)
	s.ledger.down.Store(false)
	return nil
}

// publish sends one request. Each of its events is to arrive once in each of the streams.
func (s *soak) publish(path string, events int, streams ...string) error {
	var body strings.Builder
	for _, event := range s.ledger.issue(events, streams...) {
		if strings.HasSuffix(path, "/_bulk") {
			body.WriteString("{\"index\":{}}\n")
		}
		body.WriteString(event + "\n")
	}
	reply, err := s.call("POST", path, "application/json", body.String())
	if strings.Contains(reply, `"errors":true`) {
		return fmt.Errorf("actions were refused: %.300s", reply)
	}
	return err
}

func (s *soak) viaClient(int) error {
	var group errgroup.Group
	for _, event := range s.ledger.issue(50, "client") {
		group.Go(func() error { return s.client.Publish(context.Background(), "plain", []byte(event)) })
	}
	return group.Wait()
}

// work takes the inbox's records and deletes them.
func (s *soak) work(int) error {
	for record, err := range s.control.Records(context.Background(), ctl.RecordQuery{}) {
		if err != nil {
			return err
		}
		event := parseSoakEvent([]byte(record.Body()))
		event.Stream = "worker"
		s.ledger.arrive("", event)
		if _, err := s.call("DELETE", fmt.Sprint("/api/inbox/", record.ID), "", ""); err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) askHub(form url.Values) error {
	_, err := s.call("POST", "/hub", "application/x-www-form-urlencoded", form.Encode())
	return err
}

func (s *soak) ping(round int) error {
	s.ledger.feedVersion.Store(int64(round + 1))
	return s.askHub(url.Values{"hub.mode": {"publish"}, "hub.url": {s.site + "/feed"}})
}

func (s *soak) subscribe(topic, name string) error {
	return s.askHub(url.Values{
		"hub.mode": {"subscribe"}, "hub.topic": {topic},
		"hub.callback": {s.site + "/subscriber/" + name}, "hub.secret": {name},
	})
}

// briefSubscriber adds a subscriber, and ends the one of ten rounds ago.
func (s *soak) briefSubscriber(round int) error {
	topic := []string{"advice", s.site + "/feed"}[round%2]
	return errors.Join(
		s.subscribe(topic, fmt.Sprint(round+10)),
		s.askHub(url.Values{
			"hub.mode": {"unsubscribe"}, "hub.topic": {topic}, "hub.callback": {fmt.Sprint(s.site, "/subscriber/", round)},
		}),
	)
}

// briefSubscription registers an endpoint and a subscription, and deletes both once they have served.
func (s *soak) briefSubscription(round int) error {
	handler := fmt.Sprintf(`{"name":"pass-through","config":{"callback":"%s/to/0","retry":{"max":1}}}`, s.site)
	if round%2 == 1 {
		script := fmt.Sprint(soakScript("brief"), " // ", round)
		handler = fmt.Sprintf(`{"name":"transmogrify","config":{"script":%q}}`, script)
	}
	endpoint, err := s.register("/endpoint", fmt.Sprintf(`{"type":"brief%d"}`, round))
	if err != nil {
		return err
	}
	subscription, err := s.register("/subscription", fmt.Sprintf(`{"type":"brief%d","handler":%s}`, round, handler))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return errors.Join(
		s.publish("/publish/"+endpoint, 10, "brief"),
		s.control.Drain(ctx, subscription),
		s.control.DeleteSubscription(ctx, subscription),
		s.control.DeleteEndpoint(ctx, endpoint),
	)
}

// register returns the id of the new endpoint or subscription.
func (s *soak) register(path, body string) (string, error) {
	reply, err := s.call("POST", path, "application/json", body)
	return strings.Trim(reply, "\"\n"), err
}

// handleDead replays half of the dead letters, which the destination then takes, and purges the others.
func (s *soak) handleDead(int) error {
	return errors.Join(s.handleDeadOf("plain"), s.handleDeadOf("search"))
}

func (s *soak) handleDeadOf(queue string) error {
	ctx := context.Background()
	var replay, purge []string
	for dead, err := range ctl.Decode[ctl.Item](s.control.DeadLetters(ctx, queue, nil, 1000)) {
		if err != nil {
			return err
		}
		text := dead.Body()
		document := text[max(0, strings.Index(text, `{"stream"`)):]
		if s.ledger.chooseReplay(parseSoakEvent([]byte(document))) {
			replay = append(replay, dead.ID)
		} else {
			purge = append(purge, dead.ID)
		}
	}
	if len(replay) > 0 {
		if _, err := s.control.Replay(ctx, queue, ctl.Selection{IDs: replay}); err != nil {
			return err
		}
	}
	if len(purge) == 0 {
		return nil
	}
	_, err := s.control.Purge(ctx, queue, ctl.Selection{IDs: purge})
	return err
}

// reload leaves items in a queue, takes that queue out of the configuration, and moves the items to another.
func (s *soak) reload(round int) error {
	if err := s.publish(fmt.Sprint("/queues/extra", round), 100, "orphan"); err != nil {
		return err
	}
	next := hubdTarget(s.hubd, s.config(round+1))
	if _, _, err := next.configure(site{dir: s.daemon.dir, listen: s.daemon.addr}); err != nil {
		return err
	}
	if err := s.control.Reload(context.Background()); err != nil {
		return err
	}
	var err error
	proc.Poll(patience, func() bool {
		_, err = s.control.Move(context.Background(), fmt.Sprint("extra", round), "plain")
		return err == nil
	})
	return err
}
