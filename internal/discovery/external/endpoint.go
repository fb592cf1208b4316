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

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

const (
	maxNameBytes     = 253
	maxEndpointBytes = 512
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

func checkName(name string) error {
	if !isPlain(name, maxNameBytes) {
		return fmt.Errorf("its name must be 1 to %d bytes of printable text", maxNameBytes)
	}
	return nil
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
