package script

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"
)

// evaluation is one call of a script, in a runtime of its own.
type evaluation struct {
	vm        *goja.Runtime
	limits    limits
	weigh     func() // does not return if the script holds too much memory
	stringify goja.Callable
	published []Event
	size      int
	// breach is the limit that publish ran into.
	breach string
}

func evaluate(program *goja.Program, l limits, weigh func(), subTags []string, in Input) Output {
	if !json.Valid(in.Data) || !utf8.Valid(in.Data) {
		return Output{Failure: "the event is not JSON, which a script needs"}
	}
	e := newEvaluation(l, weigh)
	result, err := e.vm.RunProgram(program)
	if err == nil {
		function, _ := goja.AssertFunction(result)
		result, err = function(goja.Undefined(), e.array(subTags), e.array(in.Tags), decode(e.vm, in.Data))
	}
	if failure := e.judge(result, err); failure != "" {
		return Output{Failure: failure}
	}
	return Output{Published: e.published}
}

func newEvaluation(l limits, weigh func()) *evaluation {
	vm := goja.New()
	vm.SetMaxCallStackSize(maxCalls)
	vm.SetParserOptions(parser.WithDisableSourceMaps) // for eval and Function
	e := &evaluation{vm: vm, limits: l, weigh: weigh}

	builtin := vm.Get("JSON").ToObject(vm)
	e.stringify, _ = goja.AssertFunction(builtin.Get("stringify"))
	rawJSON, _ := goja.AssertFunction(builtin.Get("rawJSON"))
	// Neither Set can fail on a new runtime.
	_ = vm.Get("BigInt").ToObject(vm).Get("prototype").ToObject(vm).Set("toJSON", func(call goja.FunctionCall) goja.Value {
		return rethrow(rawJSON(goja.Undefined(), call.This))
	})
	_ = vm.Set("publish", func(call goja.FunctionCall) goja.Value {
		e.publish(call.Argument(0), call.Argument(1), call.Argument(2))
		return goja.Undefined()
	})
	return e
}

// rethrow hands an exception on to the script, which goja does by panicking.
func rethrow(v goja.Value, err error) goja.Value {
	if err != nil {
		panic(err)
	}
	return v
}

func (e *evaluation) array(texts []string) goja.Value {
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = text
	}
	return e.vm.NewArray(items...)
}

func (e *evaluation) publish(eventType, tags, data goja.Value) {
	if !goja.IsString(eventType) || eventType.String() == "" {
		panic(e.misuse("type must be a string that is not empty"))
	}
	e.weigh()
	event := Event{Type: eventType.String(), Tags: e.tags(tags)}
	text := rethrow(e.stringify(goja.Undefined(), data))
	if goja.IsUndefined(text) {
		panic(e.misuse("data is missing, or is not a value that JSON can hold"))
	}
	event.Data = []byte(text.String())

	e.size += event.size()
	switch {
	case len(e.published) >= e.limits.Events:
		e.breach = fmt.Sprintf("the script exceeded the limit of %d published events", e.limits.Events)
	case e.size > e.limits.Bytes:
		e.breach = fmt.Sprintf("the script exceeded the limit of %d MiB of published events", e.limits.Bytes>>20)
	case !json.Valid(event.Data):
		panic(e.misuse("data is nested too deeply"))
	default:
		e.published = append(e.published, event)
		return
	}
	e.vm.Interrupt(nil) // unlike an exception, this cannot be caught
}

func (e *evaluation) tags(v goja.Value) []string {
	if goja.IsUndefined(v) || goja.IsNull(v) {
		return nil
	}
	const rule = "tags must be an array of strings"
	array, ok := v.(*goja.Object)
	if !ok || array.ClassName() != "Array" {
		panic(e.misuse(rule))
	}
	var tags []string
	for i := range array.Get("length").ToInteger() {
		tag := array.Get(strconv.FormatInt(i, 10))
		if !goja.IsString(tag) {
			panic(e.misuse(rule))
		}
		tags = append(tags, tag.String())
	}
	return tags
}

func (e *evaluation) misuse(rule string) *goja.Object {
	return e.vm.NewTypeError("publish(type, tags, data): %s", rule)
}

// size is about what the event takes in the parent's memory.
func (e Event) size() int {
	n := len(e.Type) + len(e.Data)
	for _, tag := range e.Tags {
		n += len(tag) + 16
	}
	return n
}

// judge returns why the call failed, or "".
func (e *evaluation) judge(result goja.Value, err error) string {
	if e.breach != "" {
		return e.breach
	}
	if _, ok := errors.AsType[*goja.StackOverflowError](err); ok {
		return recursionFailure
	}
	if exception, ok := errors.AsType[*goja.Exception](err); ok {
		return e.threw(exception.Value(), exception.Stack())
	}
	if err != nil {
		return brief("the script failed: %v", err)
	}
	// An async function has returned only if its promise is fulfilled.
	if object, ok := result.(*goja.Object); ok && object.ExportType() == reflect.TypeFor[*goja.Promise]() {
		switch promise := object.Export().(*goja.Promise); promise.State() {
		case goja.PromiseStateRejected:
			return e.threw(promise.Result(), nil)
		case goja.PromiseStatePending:
			return "the script waits for a promise that never settles"
		}
	}
	return ""
}

func (e *evaluation) threw(value goja.Value, stack []goja.StackFrame) string {
	text := "a value that has no text"
	_ = e.vm.Try(func() { text = value.String() }) // toString is the script's too
	for _, frame := range stack {
		if at := frame.Position(); at.Filename == "script" {
			return brief("the script threw at line %d: %s", at.Line, text)
		}
	}
	return brief("the script threw: %s", text)
}

// brief formats a failure as one short line, whatever the script put into it.
func brief(format string, args ...any) string {
	return strings.Join(strings.Fields(fmt.Sprintf("%.500s", fmt.Sprintf(format, args...))), " ")
}
