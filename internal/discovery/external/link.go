package external

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

// listenWithin is how long after registering a handler may begin to listen. Akri's do both at once.
const listenWithin = 5 * time.Second

const untilItRegisters = "its address may be another program's by now, and is not dialled until it registers again; restart the handler if this lasts"

var (
	errRemembered = errors.New("it registered before the agent's restart: " + untilItRegisters)
	errHungUp     = errors.New("it has hung up, or does not speak gRPC: " + untilItRegisters)
)

// link is the one connection that a NETWORK registration vouches for. Any later one could reach the
// next pod to have that address, which would be sent Secrets and could name host mounts.
type link struct {
	// dialled is closed once client or err is set.
	dialled chan struct{}
	client  *protocol.Client
	err     error

	// users are its streams, and its endpoint until that has a newer link. The Registry's lock guards it.
	users  int
	hangUp context.CancelFunc
}

// run makes the connection, and keeps it until ctx ends.
func (l *link) run(ctx context.Context, to target) {
	l.err = async.Guard(func() error { return l.dial(ctx, to) })
	close(l.dialled)
	if l.err == nil {
		<-ctx.Done()
		l.client.Close()
	}
}

func (l *link) dial(ctx context.Context, to target) error {
	ctx, cancel := context.WithTimeout(ctx, listenWithin)
	defer cancel()
	for {
		client, err := to.dial(ctx)
		if err == nil {
			client.Handshake()
			l.client = client
			return nil
		}
		if !async.Sleep(ctx, firstRetry, nil) {
			return fmt.Errorf("%w; %s", err, untilItRegisters)
		}
	}
}

// await returns the connection, which may have been lost since it was made.
func (l *link) await(ctx context.Context) (*protocol.Client, error) {
	select {
	case <-l.dialled:
		return l.client, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// release needs the Registry's lock. l may be nil.
func (l *link) release() {
	if l == nil {
		return
	}
	l.users--
	if l.users == 0 {
		l.hangUp()
	}
}
