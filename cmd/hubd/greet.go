package main

import (
	"fmt"
	"io"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/schema"
)

// greet says where the daemon listens, with two commands that work as printed.
func greet(out io.Writer, config *schema.Config, at hub.Addresses, needsToken bool) {
	var b strings.Builder
	fmt.Fprintf(&b, "hubd is listening on %s\n", at.URL)
	if at.PublicURL != "" {
		fmt.Fprintf(&b, "public routes are on %s\n", at.PublicURL)
	}
	hubctl := "hubctl"
	if found, err := schema.SocketOf(schema.Find()); err != nil || found != at.Socket {
		hubctl += " --socket " + shellescape.Quote(at.Socket)
	}
	curl := "curl"
	if config.TLS.CertFile != "" {
		curl += " --insecure" // The certificate is for a name, and this is an address.
	}
	if needsToken || len(config.Queues) == 0 { // With no queue the sample registers, which always needs one.
		curl += ` -H "Authorization: Bearer $(` + hubctl + ` token)"`
	}
	fmt.Fprintf(&b, "  %s %s\n  %s status\n", curl, sampleRequest(config, at.URL), hubctl)
	_, _ = io.WriteString(out, b.String()) // The daemon runs without a terminal too.
}

func sampleRequest(config *schema.Config, url string) string {
	const event = `{"message":"hello"}`
	if len(config.Queues) == 0 {
		return `-d '{"type":"greeting"}' ` + shellescape.Quote(url+"/endpoint")
	}
	q := &config.Queues[0]
	url += "/queues/" + q.ID
	if q.TakesActions() || q.Bulk() && !q.NamesIndex() {
		const action = `{"create":{"_index":"hello"}}\n` + event + `\n`
		return "--data-binary $'" + action + "' " + shellescape.Quote(url+"/_bulk")
	}
	return "-d '" + event + "' " + shellescape.Quote(url)
}
