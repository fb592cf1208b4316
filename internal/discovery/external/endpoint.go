package external

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

const (
	maxNameBytes     = 253
	maxEndpointBytes = 512
	// listenWithin is how long after registering a handler may begin to listen. Akri's handlers do both at once.
	listenWithin = 5 * time.Second
)

// endpoint is one program that serves a name. The Registry's lock guards all but target and Network.
type endpoint struct {
	record
	target target
	// conn belongs to a NETWORK endpoint's latest registration with this agent.
	conn *connection
	// registrations rises with each one, which makes the feeds dial again at once.
	registrations int
	streams       int
	// downSince is zero unless the last attempt failed to reach a handler.
	downSince time.Time
}

// awaitsRegistration is true of a NETWORK endpoint that is known only from handlers.json, and so is not dialled.
func (e *endpoint) awaitsRegistration() bool { return e.Network && e.conn == nil }

// target is what to dial.
type target struct{ network, address string }

func (t target) dial(ctx context.Context) (*protocol.Client, error) {
	client, err := protocol.Dial(ctx, t.network, t.address)
	if err != nil {
		return nil, fmt.Errorf("it cannot be reached: %s", localAddress.ReplaceAllString(err.Error(), ""))
	}
	return client, nil
}

func isPlain(s string, limit int) bool {
	return s != "" && len(s) <= limit && utf8.ValidString(s) && text.Printable(s) == s
}

func locate(registered record, dir string) (target, error) {
	if !isPlain(registered.Endpoint, maxEndpointBytes) {
		return target{}, fmt.Errorf("its endpoint must be 1 to %d bytes of printable text", maxEndpointBytes)
	}
	if registered.Network {
		return locateNetwork(registered.Endpoint)
	}
	return locateSocket(registered.Endpoint, dir)
}

func locateNetwork(written string) (target, error) {
	if !strings.Contains(written, "://") {
		written = "http://" + written
	}
	if parsed, err := url.Parse(written); err == nil && parsed.Scheme == "http" && parsed.User == nil {
		host, port, _ := net.SplitHostPort(parsed.Host)
		if number, err := strconv.ParseUint(port, 10, 16); err == nil && number > 0 && host != "" {
			return target{"tcp", parsed.Host}, nil
		}
	}
	return target{}, errors.New("a NETWORK endpoint must be http://host:port, with no TLS and no login")
}

// locateSocket never leaves dir: elsewhere, any user might take the socket's place.
func locateSocket(written, dir string) (target, error) {
	path := filepath.Clean(strings.TrimPrefix(written, "unix://"))
	if !filepath.IsAbs(path) || path == "/" {
		return target{}, fmt.Errorf("its endpoint %s must be the absolute path of a socket, or have the type NETWORK",
			details.Quote(written))
	}
	if !strings.HasPrefix(path, dir+"/") { // The handler's container may have the directory at another path.
		path = filepath.Join(dir, filepath.Base(path))
	}
	switch {
	case filepath.Base(path) == protocol.RegistrationSocket:
		return target{}, errors.New("its endpoint is the agent's own socket")
	case len(path) > protocol.MaxSocketPath:
		return target{}, fmt.Errorf("its socket's path has %d bytes; the limit is %d", len(path), protocol.MaxSocketPath)
	}
	return target{"unix", path}, nil
}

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
