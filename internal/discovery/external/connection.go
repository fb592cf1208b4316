package external

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

// listenWithin is how long after registering a handler may begin to listen. Akri's handlers do both at once.
const listenWithin = 5 * time.Second

const untilItRegisters = "its address may be another program's by now, and is not dialled until it registers again; " +
	"restart the handler if this lasts"

var (
	errNotRegisteredAgain = errors.New("it registered before the agent's restart: " + untilItRegisters)
	errHungUp             = errors.New("it has hung up, or does not speak gRPC: " + untilItRegisters)
)

// connection is the only one that is made for a NETWORK registration. A later one could reach the
// next pod to have that address, which would be sent Secrets and could name host mounts.
type connection struct {
	// dialled is closed once client or err is set.
	dialled chan struct{}
	client  *protocol.Client
	err     error

	// users counts its streams, and its endpoint until that registers again. The Registry's lock guards it.
	users  int
	hangUp context.CancelFunc
}

// run makes the connection, and keeps it until ctx ends.
func (c *connection) run(ctx context.Context, to target) {
	c.err = async.Guard(func() error { return c.dial(ctx, to) })
	close(c.dialled)
	if c.err == nil {
		<-ctx.Done()
		c.client.Close()
	}
}

func (c *connection) dial(ctx context.Context, to target) error {
	ctx, cancel := context.WithTimeout(ctx, listenWithin)
	defer cancel()
	for {
		client, err := to.dial(ctx)
		if err == nil {
			client.Handshake()
			c.client = client
			return nil
		}
		if !async.Sleep(ctx, firstRetry, nil) {
			return fmt.Errorf("%w; %s", err, untilItRegisters)
		}
	}
}

// await returns the connection, which may have been lost since it was made.
func (c *connection) await(ctx context.Context) (*protocol.Client, error) {
	select {
	case <-c.dialled:
		return c.client, c.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// release needs the Registry's lock. c may be nil.
func (c *connection) release() {
	if c == nil {
		return
	}
	c.users--
	if c.users == 0 {
		c.hangUp()
	}
}
