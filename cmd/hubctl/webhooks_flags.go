package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

// registrationFlags describe an endpoint or a subscription.
type registrationFlags struct {
	ctl.Registration
	cmd         *cobra.Command
	set, retain string
	handler     *handlerFlags // nil for an endpoint
}

func newRegistrationFlags(cmd *cobra.Command) *registrationFlags {
	f, flags := &registrationFlags{cmd: cmd}, cmd.Flags()
	flags.StringArrayVar((*[]string)(&f.Type), "type", nil,
		"the `type` of the events; a subscription may repeat it, and end it in *")
	flags.StringSliceVar(&f.Tags, "tags", nil, "`tags`, separated by commas")
	flags.StringVar(&f.Description, "description", "", "a note for people")
	flags.StringVar(&f.Where, "where", "", "keep only the events for which this `condition` holds")
	flags.StringSliceVar(&f.Remove, "remove", nil, "`paths` of fields to remove, separated by commas")
	flags.StringVar(&f.set, "set", "", "a `JSON` object of paths and the values to give them")
	_ = cmd.MarkFlagRequired("type") // The flag exists.
	return f
}

func newSubscriptionFlags(cmd *cobra.Command) *registrationFlags {
	f, flags, h := newRegistrationFlags(cmd), cmd.Flags(), new(handlerFlags)
	f.handler = h
	flags.StringVar(&f.retain, "retain", "0", "keep delivered events for this `duration`, such as 48h")
	flags.StringVar(&h.callback, "callback", "", "`URL` to pass each event to; the handler is then pass-through")
	flags.StringVar(&h.script, "script", "",
		"JavaScript `file`, or - for standard input; the handler is then transmogrify")
	flags.StringVar(&h.name, "handler", "", "the handler's `name`")
	flags.StringVar(&h.config, "handler-config", "",
		"the handler's config: a `JSON` object, @FILE, or @- for standard input")
	cmd.MarkFlagsOneRequired("callback", "script", "handler")
	cmd.MarkFlagsMutuallyExclusive("callback", "script")
	return f
}

func (f *registrationFlags) registration() (ctl.Registration, error) {
	r := f.Registration
	// An unset shell variable must not let every event, or a secret, through.
	for name, isEmpty := range map[string]bool{"where": r.Where == "", "remove": len(r.Remove) == 0, "set": f.set == ""} {
		if isEmpty && f.cmd.Flags().Changed(name) {
			return r, fault.New(fault.Invalid, "--%s is empty; give it a value, or leave it out", name)
		}
	}
	trimEach(r.Tags)
	trimEach(r.Remove)
	if f.set != "" && json.Unmarshal([]byte(f.set), &r.Set) != nil {
		return r, fault.New(fault.Invalid, `--set must be a JSON object, such as '{"env":"prod"}'`)
	}
	if f.handler == nil {
		return r, nil
	}
	retain, err := schema.ParseDuration(f.retain)
	if err != nil {
		return r, fault.New(fault.Invalid, "--retain %v", err)
	}
	r.Retain = schema.Duration(retain)
	r.Handler, err = f.handler.handler()
	return r, err
}

// trimEach takes out the spaces that were typed around the commas of a list.
func trimEach(list []string) {
	for i := range list {
		list[i] = strings.TrimSpace(list[i])
	}
}

// handlerFlags are the ways to name a subscription's handler and to configure it.
type handlerFlags struct{ name, config, callback, script string }

func (f *handlerFlags) handler() (_ *schema.Handler, err error) {
	text := cmp.Or(f.config, "{}")
	if file, ok := strings.CutPrefix(text, "@"); ok {
		text, err = readText(file)
		if err != nil {
			return nil, fault.New(fault.Invalid, "--handler-config: %v", err)
		}
	}
	var config map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &config) != nil || config == nil {
		return nil, fault.New(fault.Invalid, `--handler-config must be a JSON object, such as '{"timeout":"10s"}'`)
	}
	h := &schema.Handler{Name: f.name}
	if f.callback != "" {
		h.Name, config["callback"] = cmp.Or(f.name, "pass-through"), gjson.AppendJSONString(nil, f.callback)
	}
	if f.script != "" {
		text, err = readText(f.script)
		if err != nil {
			return nil, fault.New(fault.Invalid, "--script: %v", err)
		}
		h.Name, config["script"] = cmp.Or(f.name, "transmogrify"), gjson.AppendJSONString(nil, text)
	}
	h.Config, err = json.Marshal(config)
	return h, err
}

// readText reads a small file, or with "-" standard input, in UTF-8 or as its BOM says.
func readText(file string) (_ string, err error) {
	in := os.Stdin
	if file != "-" {
		in, err = os.Open(file)
		if err != nil {
			return "", err
		}
		defer in.Close()
	}
	// The daemon refuses less than this, and names its limit.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), 1<<20))
	if err == nil && !utf8.Valid(text) { // JSON would replace the bad bytes without a word.
		err = fmt.Errorf("%s is not UTF-8; save it as UTF-8", file)
	}
	return string(text), err
}
