package opcua

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	connectTimeout = 3 * time.Second
	replyTimeout   = 3 * time.Second
	lookupTimeout  = 2 * time.Second
	// maxAddresses is how many of a name's addresses are tried.
	maxAddresses = 4
)

// network is all of the handler's I/O.
type network interface {
	lookup(ctx context.Context, host string) ([]netip.Addr, error)
	dial(ctx context.Context, to netip.AddrPort) (net.Conn, error)
}

type hostNetwork struct{}

func (hostNetwork) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (hostNetwork) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}

// localError is a fault of this node, which tells nothing about the server.
type localError struct{ error }

func isLocalError(err error) bool { return errors.As(err, new(localError)) }

// reply is the outcome of one FindServers call.
type reply struct {
	from         netip.AddrPort
	applications []application
	err          error
}

type question struct {
	url string
	to  netip.AddrPort
}

// replies lets all Configurations share a call: a PLC takes few connections.
type replies struct {
	mu     sync.Mutex
	recent map[question]*call
}

type call struct {
	done chan struct{}
	// ended is zero if the caller gave up.
	ended time.Time
	reply
}

// ask returns a reply that is younger than maxAge.
func (h *handler) ask(ctx context.Context, q question, maxAge time.Duration) reply {
	for ctx.Err() == nil {
		c, mine := h.replies.join(q, maxAge)
		if mine {
			c.from = q.to
			c.err = async.Guard(func() (err error) { c.applications, err = h.exchange(ctx, q); return err })
			if ctx.Err() == nil {
				c.ended = time.Now()
			}
			close(c.done)
			time.AfterFunc(maxAge, func() { h.replies.drop(q, c) })
		}
		select {
		case <-ctx.Done():
		case <-c.done:
			if !c.ended.IsZero() {
				return c.reply
			}
		}
	}
	return reply{err: ctx.Err()}
}

func (r *replies) join(q question, maxAge time.Duration) (c *call, mine bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c = r.recent[q]
	if c != nil {
		select {
		case <-c.done:
			if time.Since(c.ended) < maxAge {
				return c, false
			}
		default:
			return c, false
		}
	}
	if r.recent == nil {
		r.recent = map[question]*call{}
	}
	r.recent[q] = &call{done: make(chan struct{})}
	return r.recent[q], true
}

func (r *replies) drop(q question, c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent[q] == c {
		delete(r.recent, q)
	}
}

func (h *handler) exchange(ctx context.Context, q question) ([]application, error) {
	dialing, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := h.network.dial(dialing, q.to)
	if err != nil {
		return nil, stableError(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return nil, stableError(err)
	}
	found, err := findServers(conn, q.url)
	return found, stableError(err)
}

// stableError leaves out our own random port, which would make each failure a new message.
func stableError(err error) error {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOBUFS || errno == syscall.ENOMEM:
		return localError{fmt.Errorf("this node cannot open a connection: %w", errno)}
	case isErrno:
		return errno
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer within %s", replyTimeout)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it closed the connection")
	}
	return err
}

// names remembers the last scan's look-ups, so that a name server's outage changes no URL.
type names struct {
	mu           sync.Mutex
	now, earlier map[string][]netip.Addr
}

func (n *names) nextScan() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.earlier, n.now = n.now, map[string][]netip.Addr{}
}

// resolve returns a host's addresses in a fixed order, IPv4 first.
func (n *names) resolve(ctx context.Context, on network, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := on.lookup(ctx, host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil, fmt.Errorf("the name %s does not resolve", host)
	}
	var addresses []netip.Addr
	for _, address := range found {
		addresses = append(addresses, address.Unmap())
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	addresses = slices.Compact(addresses)

	n.mu.Lock()
	defer n.mu.Unlock()
	if len(addresses) == 0 {
		addresses = n.earlier[host]
	}
	if len(addresses) == 0 {
		return nil, localError{fmt.Errorf("the name %s cannot be looked up: the name server fails or does not answer", host)}
	}
	n.now[host] = addresses
	return addresses, nil
}
