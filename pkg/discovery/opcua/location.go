package opcua

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/text"
)

const (
	scheme      = "opc.tcp://"
	defaultPort = 4840
	// maxURLBytes is the protocol's own limit.
	maxURLBytes = 4096
)

// location is an opc.tcp URL.
type location struct {
	// url and path are as written. host is in one spelling.
	url, host, path string
	port            uint16
}

// parseLocation's error completes "the URL ...".
func parseLocation(raw string) (location, error) {
	raw = strings.TrimSpace(strings.TrimRight(raw, "\x00"))
	if len(raw) >= maxURLBytes || !utf8.ValidString(raw) || text.Printable(raw) != raw {
		return location{}, fmt.Errorf("must be printable text of less than %d bytes", maxURLBytes)
	}
	if len(raw) < len(scheme) || !strings.EqualFold(raw[:len(scheme)], scheme) {
		return location{}, errors.New("must start with " + scheme + ", as in opc.tcp://192.0.2.20:4840/")
	}
	authority, _, _ := strings.Cut(raw[len(scheme):], "/")
	if strings.Contains(authority, "@") {
		return location{}, errors.New("must have no user name or password: discovery needs none")
	}
	bareIPv6 := strings.Count(authority, ":") > 1 && authority[0] != '['
	parsed, err := url.Parse(scheme + authority)
	if err != nil || parsed.Hostname() == "" || strings.ContainsAny(authority, "?#") || bareIPv6 {
		return location{}, errors.New("must have a host and port, as in opc.tcp://192.0.2.20:4840/ or opc.tcp://[2001:db8::20]:4840/")
	}
	at := location{url: raw, host: strings.ToLower(parsed.Hostname()), port: defaultPort, path: raw[len(scheme)+len(authority):]}
	if address, err := netip.ParseAddr(parsed.Hostname()); err == nil {
		at.host = address.Unmap().String()
	}
	if parsed.Port() != "" {
		port, err := strconv.ParseUint(parsed.Port(), 10, 16)
		if err != nil || port == 0 {
			return location{}, errors.New("must have a port from 1 to 65535")
		}
		at.port = uint16(port)
	}
	return at, nil
}

func (l location) hostPort() string { return net.JoinHostPort(l.host, strconv.Itoa(int(l.port))) }

// with returns a URL on the same host.
func (l location) with(port uint16, path string) location {
	l.port, l.path = port, path
	l.url = scheme + strings.ReplaceAll(l.hostPort(), "%", "%25") + path
	return l
}

// isLoopbackOrUnspecified also knows the names of localhost.
func (l location) isLoopbackOrUnspecified() bool {
	if address, err := netip.ParseAddr(l.host); err == nil {
		return isLoopbackOrUnspecified(address)
	}
	name := "." + strings.TrimSuffix(l.host, ".")
	return strings.HasSuffix(name, ".localhost") || name == ".localhost.localdomain"
}

func isLoopbackOrUnspecified(address netip.Addr) bool {
	return address.IsLoopback() || address.Unmap().IsUnspecified()
}
