// Handler is a daemon with a handler of its own, drop-fields, which publishes
// each event again without some of its fields.
//
//	go run ./examples/webhooks
//	RECEIVER=http://127.0.0.1:8080 go run ./examples/handler examples/handler/hub.yaml
//	curl http://127.0.0.1:7000/publish/signups -d '{"plan":"free","email":"a@example.org"}'
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/bulkhub/bulkhub/handler"
	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/schema"
)

func init() { handler.Register("drop-fields", dropFields) }

func dropFields(sub handler.Subscription) (handler.Handler, error) {
	var config struct {
		Fields    []string `json:"fields"`
		PublishAs string   `json:"publish_as"`
	}
	if json.Unmarshal(sub.Config, &config) != nil || config.PublishAs == "" {
		return nil, errors.New("drop-fields takes a list of fields, and a type in publish_as")
	}
	return handler.Func(func(_ context.Context, e handler.Event) ([]handler.Event, error) {
		var object map[string]json.RawMessage
		if json.Unmarshal(e.Data, &object) != nil {
			return nil, errors.New("the event is not an object") // It becomes a dead letter.
		}
		for _, field := range config.Fields {
			delete(object, field)
		}
		data, err := json.Marshal(object)
		return []handler.Event{{Type: config.PublishAs, Tags: e.Tags, Data: data}}, err
	}), nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("give the configuration file as the only argument")
	}
	config, err := schema.Load(os.Args[1], schema.Options{})
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = serve(ctx, config, func(url string) { fmt.Println("listening on", url) })
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, config *schema.Config, listening func(url string)) error {
	h, err := hub.Open(ctx, config, hub.Options{})
	if err != nil {
		return err
	}
	at, err := h.Listen()
	if err == nil {
		listening(at.URL)
		<-ctx.Done()
	}
	return errors.Join(err, h.Close())
}
