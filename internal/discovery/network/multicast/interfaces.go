package multicast

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
)

const maxPatterns = 100

// Container networks are skipped by default: a pod could pose as a device there, and a node has hundreds.
var containerInterfaces = strings.Fields("veth* cali* lxc* cilium_* cni* flannel* docker* podman* kube-* nodelocaldns " +
	"vxlan* tunl* weave datapath antrea-* ovn-* ovs-* genev_sys_* azv* gke* virbr* br-????????????")

// Selection is a choice of interfaces. The zero value has all but those of container networks.
type Selection struct{ patterns []string }

// Select reads the details key interfaces: names, or patterns such as eth*.
func Select(r *details.Reader, written []details.Text) Selection {
	var s Selection
	for i, item := range r.AtMost("interfaces", written, maxPatterns) {
		pattern := item.Word()
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" || strings.ContainsAny(pattern, "/ ,") {
			r.Failf(item.Position, "interfaces[%d] is %s; it must be one name such as eth0, or a pattern such as en*",
				i, details.Quote(item.Value))
		}
		s.patterns = append(s.patterns, pattern)
	}
	return s
}

// Has reports whether the interface is chosen.
func (s Selection) Has(name string) bool {
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // Select has checked it.
		return ok
	}
	if s.patterns != nil {
		return slices.ContainsFunc(s.patterns, matches)
	}
	return !slices.ContainsFunc(containerInterfaces, matches)
}

func (s Selection) noInterfaceError() error {
	const suitable = "is up with multicast and an address"
	if s.patterns == nil {
		return fmt.Errorf("no network interface %s; those of container networks count only if named in interfaces", suitable)
	}
	return fmt.Errorf("no network interface named %s %s", details.Quote(strings.Join(s.patterns, " or ")), suitable)
}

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

// awaitEvents calls changed once for all the events that come within the settle time of the first, until ctx
// ends. It ignores their content.
func awaitEvents(ctx context.Context, events *os.File, changed func()) error {
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	var due time.Time
	for {
		if _, err := events.Read(make([]byte, 1)); err != nil && !errors.Is(err, syscall.ENOBUFS) {
			return err
		}
		if now := time.Now(); now.After(due) {
			due = now.Add(settle)
			time.AfterFunc(settle, changed)
		}
	}
}
