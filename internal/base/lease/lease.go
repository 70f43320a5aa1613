// Package lease carries typed commands to the holder of a lease, which may be on another node.
package lease

import (
	"context"
	"encoding/json"

	"github.com/bulkhub/bulkhub/queue"
)

// Call returns the holder's reply to a command.
func Call[Reply any](ctx context.Context, leases queue.Leases, name string, command any) (reply Reply, _ error) {
	data, err := json.Marshal(command)
	if err != nil {
		return reply, err
	}
	data, err = leases.Call(ctx, name, data)
	if err != nil {
		return reply, err
	}
	err = json.Unmarshal(data, &reply)
	return reply, err
}

// Serve is the other end of Call, for a queue.Holder's Serve.
func Serve[Command, Reply any](
	ctx context.Context, request []byte, do func(context.Context, Command) (Reply, error),
) ([]byte, error) {
	var command Command
	if err := json.Unmarshal(request, &command); err != nil {
		return nil, err
	}
	reply, err := do(ctx, command)
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}
