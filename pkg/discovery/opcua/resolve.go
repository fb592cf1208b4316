package opcua

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// maxAddresses is how many of a name's addresses are tried.
const maxAddresses = 4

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
