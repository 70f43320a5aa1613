package handlersink

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/handler"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/sink/script"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func transmogrify(sub *subscription, config *settings) topology.QueueSpec {
	source := config.required("script", "a JavaScript function(sub_tags, pub_tags, data)")
	config.refuseRest("transmogrify takes only script")
	return publishing(sub, func() (handleFunc, error) {
		compiled, err := script.Compile(strings.TrimPrefix(source, "\ufeff"))
		if fault.Is(err, fault.Invalid) {
			err = schema.Problems{configProblem("script", err.Error())}
		}
		return func(ctx context.Context, items []queue.Item) ([]handled, error) {
			inputs := make([]script.Input, len(items))
			for i := range items {
				inputs[i] = script.Input{Tags: tagsOf(&items[i]), Data: items[i].Data}
			}
			outputs, err := compiled.Run(ctx, sub.Tags, inputs)
			results := make([]handled, len(outputs))
			for i, out := range outputs {
				results[i].published = out.Published
				if out.Failure != "" {
					results[i].err = errors.New(out.Failure)
				}
			}
			return results, err
		}, err
	})
}

func zabbixToHubotSay(sub *subscription, config *settings) topology.QueueSpec {
	config.refuseRest("zabbix-to-hubot-say takes no config")
	convert := eachOf(func(_ context.Context, it *queue.Item) ([]script.Event, error) {
		name := gjson.GetBytes(it.Data, "trigger.name")
		if name.Type != gjson.String {
			return nil, errors.New(
				`zabbix-to-hubot-say needs a string at trigger.name, as in {"trigger":{"name":"Disk full"}}`)
		}
		return []script.Event{{Type: "hubot-say", Tags: tagsOf(it), Data: []byte(`{"message":` + name.Raw + `}`)}}, nil
	})
	return publishing(sub, func() (handleFunc, error) { return convert, nil })
}

// custom runs a program's own handler, and gives it copies of whatever it could spoil.
func custom(build handler.Builder) maker {
	return func(sub *subscription, config *settings) topology.QueueSpec {
		return publishing(sub, func() (handleFunc, error) { return buildCustom(build, sub, config) })
	}
}

func buildCustom(build handler.Builder, sub *subscription, config *settings) (handleFunc, error) {
	withHandler := schema.Config{Subscriptions: []schema.Subscription{{Handler: *sub.Handler}}}
	masker := redact.New(withHandler.Secrets()...)
	h, err := guarded(masker, func() (handler.Handler, error) {
		return build(handler.Subscription{
			ID: sub.ID, Type: sub.Type.First(), Types: slices.Clone(sub.Type), Tags: slices.Clone(sub.Tags),
			Config: config.restJSON(), Configured: sub.Configured,
		})
	})
	if err != nil {
		return nil, schema.Problems{configProblem("", err.Error())}
	}
	return eachOf(func(ctx context.Context, it *queue.Item) ([]script.Event, error) {
		event := handler.Event{
			ID: it.ID.String(), Type: sub.typeOf(it), Tags: slices.Clone(tagsOf(it)), Data: slices.Clone(it.Data),
		}
		published, err := guarded(masker, func() ([]handler.Event, error) { return h.Handle(ctx, event) })
		if err != nil {
			return nil, err
		}
		return copied(published)
	}), nil
}

// copied checks a handler's events, and lets it reuse their memory.
func copied(events []handler.Event) ([]script.Event, error) {
	copies := make([]script.Event, len(events))
	for i, e := range events {
		data, err := compact(e.Data)
		if err != nil || !utf8.Valid(data) {
			return nil, errors.New("the handler published data that is not one JSON value in UTF-8")
		}
		copies[i] = script.Event{Type: e.Type, Tags: slices.Clone(e.Tags), Data: data}
	}
	return copies, nil
}

// failure is a program's error, made fit to be stored and shown.
type failure struct {
	text  string
	cause error
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.cause }

// guarded turns a panic into an error, and masks the error's text.
func guarded[T any](masker *redact.Masker, call func() (T, error)) (result T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v, at %s", cause, panicSite())
		}
		if err != nil {
			oneLine := strings.Join(strings.Fields(masker.Text(fmt.Sprint(err))), " ")
			err = failure{fmt.Sprintf("%.1000s", oneLine), err}
		}
	}()
	return call()
}

// panicSite returns the file and line of the panic that is being recovered from.
func panicSite() string {
	stack := make([]uintptr, 16)
	frames := runtime.CallersFrames(stack[:runtime.Callers(3, stack)])
	for {
		frame, more := frames.Next()
		inRuntime := strings.HasPrefix(strings.TrimPrefix(frame.Function, "internal/"), "runtime")
		if !more || !inRuntime {
			return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
		}
	}
}

// A batch takes on no further event past these, which bounds its memory and what a crash repeats.
const (
	batchTime  = 100 * time.Millisecond
	batchBytes = 4 << 20
)

// eachOf makes a handleFunc of a function that takes one event.
func eachOf(handle func(context.Context, *queue.Item) ([]script.Event, error)) handleFunc {
	return func(ctx context.Context, items []queue.Item) (results []handled, _ error) {
		began, size := time.Now(), 0
		for i := range items {
			published, err := handle(ctx, &items[i])
			retry := err != nil && (errors.Is(err, handler.ErrRetry) || ctx.Err() != nil)
			results = append(results, handled{published, err, retry})
			for _, e := range published {
				size += len(e.Data)
			}
			if retry || ctx.Err() != nil || size >= batchBytes || time.Since(began) >= batchTime {
				break
			}
		}
		return results, nil
	}
}

// publishing is a handler whose only effect on the daemon is to publish.
func publishing(sub *subscription, prepare func() (handleFunc, error)) topology.QueueSpec {
	newSender := func(revision string) (batcher.Sender, error) {
		handle, err := prepare()
		if err != nil {
			return nil, err
		}
		return &publisher{sub, revision, handle}, nil
	}
	return topology.QueueSpec{Settings: localQueue(sub.ID), NewSender: newSender, Republishes: true}
}
