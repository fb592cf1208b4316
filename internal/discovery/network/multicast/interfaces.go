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

// attachment is a Link as the kernel has it now.
type attachment struct {
	link      Link
	index     int
	addresses []netip.Addr
}

func attachments(selections []Selection) ([]attachment, error) {
	if len(selections) == 0 {
		return nil, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	const needed = net.FlagUp | net.FlagRunning | net.FlagMulticast
	var found []attachment
	for _, candidate := range interfaces {
		if candidate.Flags&(needed|net.FlagLoopback) != needed || !slices.ContainsFunc(selections, func(s Selection) bool { return s.Has(candidate.Name) }) {
			continue
		}
		addresses, err := candidate.Addrs()
		if err != nil {
			return nil, err
		}
		for _, ipv6 := range []bool{false, true} {
			a := attachment{link: Link{Name: candidate.Name, IPv6: ipv6}, index: candidate.Index}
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

// awaitEvents calls changed after each burst of events, until ctx ends. What they say does not matter.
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
