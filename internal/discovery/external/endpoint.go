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
	// link is that of a NETWORK endpoint's latest registration with this agent.
	link *link
	// registrations counts them, since each repeat is a reason to dial at once.
	registrations int
	streams       int
	// downSince is zero unless the last attempt failed to reach a handler.
	downSince time.Time
}

// unvouched is true of an address that is known only from the file. Nothing is known of its handler.
func (e *endpoint) unvouched() bool { return e.Network && e.link == nil }

// target is what to dial.
type target struct{ network, address string }

func (t target) dial(ctx context.Context) (*protocol.Client, error) {
	client, err := protocol.Dial(ctx, t.network, t.address)
	if err != nil {
		return nil, fmt.Errorf("it cannot be reached: %s", ownPort.ReplaceAllString(err.Error(), ""))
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

// locateSocket never leaves dir: elsewhere, anybody might take the socket's place.
func locateSocket(written, dir string) (target, error) {
	path := filepath.Clean(strings.TrimPrefix(written, "unix://"))
	if !filepath.IsAbs(path) || path == "/" {
		return target{}, fmt.Errorf("its endpoint %s must be the absolute path of a socket, or have the type NETWORK", details.Quote(written))
	}
	if !strings.HasPrefix(path, dir+"/") { // The handler's container may have the folder at another path.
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
