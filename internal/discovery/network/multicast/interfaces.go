package multicast

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/petiole/petiole/internal/base/async"
)

// interfaceState is an Interface as the kernel has it now.
type interfaceState struct {
	iface     Interface
	index     int
	addresses []netip.Addr
}

func listInterfaces(selections []Selection) ([]interfaceState, error) {
	if len(selections) == 0 {
		return nil, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	const needed = net.FlagUp | net.FlagRunning | net.FlagMulticast
	var found []interfaceState
	for _, candidate := range interfaces {
		selected := func(s Selection) bool { return s.Has(candidate.Name) }
		if candidate.Flags&(needed|net.FlagLoopback) != needed || !slices.ContainsFunc(selections, selected) {
			continue
		}
		addresses, err := candidate.Addrs()
		if err != nil {
			return nil, err
		}
		for _, ipv6 := range []bool{false, true} {
			a := interfaceState{iface: Interface{Name: candidate.Name, IPv6: ipv6}, index: candidate.Index}
			for _, address := range addresses {
				if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is6() == ipv6 {
					a.addresses = append(a.addresses, prefix.Addr())
				}
			}
			if a.addresses != nil {
				found = append(found, a)
			}
		}
	}
	return found, nil
}

// awaitEvents calls changed after each burst of events, until ctx ends. It ignores their content.
func awaitEvents(ctx context.Context, events *os.File, changed func()) error {
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	for {
		if _, err := events.Read(make([]byte, 1)); err != nil && !errors.Is(err, syscall.ENOBUFS) {
			return err
		}
		async.Sleep(ctx, settle, nil)
		drain(events)
		changed()
	}
}
