// Package multicast keeps a discovery protocol's sockets open on the interfaces that are wanted, as they come and go.
package multicast

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	maxInterfaces = 128
	// A datagram to an absent host fills its socket's send buffer until ARP gives up, so there are several.
	maxUnicastSockets = 32
	// settle is how long to wait for the further events of one change.
	settle = 100 * time.Millisecond
	// recheck is the interval for retrying what failed, and for polling where interfaces cannot be watched.
	recheck = 5 * time.Second
)

// Interface is a network interface with one version of IP.
type Interface struct {
	Name string
	IPv6 bool
}

func (l Interface) String() string {
	if l.IPv6 {
		return l.Name + " (IPv6)"
	}
	return l.Name + " (IPv4)"
}

// Protocol says where to listen and send.
type Protocol struct {
	Group4, Group6 netip.AddrPort
	// Hops is the TTL of what is sent to the groups.
	Hops int
	// UnicastReplies sends from a port of our own, to which devices answer. Otherwise the group's is used.
	UnicastReplies bool
}

// Network is the sockets of one protocol. It is not safe for concurrent use.
type Network struct {
	protocol Protocol
	log      *slog.Logger
	spawn    func(func(context.Context) error)
	inbox    inbox
	changed  async.Signal
	retry    *time.Timer

	ifaces  map[Interface]*sockets
	unicast map[bool][]*net.UDPConn // By whether they are IPv6.
	listErr error
	skipped int
}

// sockets serve one Interface.
type sockets struct {
	index     int
	addresses []netip.Addr
	listener  *net.UDPConn
	sender    *net.UDPConn
	// listenErr is why there is no listener, and sendErr why nothing can be sent.
	listenErr, sendErr error
}

// Open starts to watch the interfaces. spawn runs a goroutine whose context ends before or soon after Close.
func Open(protocol Protocol, log *slog.Logger, spawn func(func(context.Context) error)) *Network {
	n := &Network{
		protocol: protocol, log: log, spawn: spawn,
		inbox: inbox{ready: async.NewSignal()}, changed: async.NewSignal(),
		ifaces: map[Interface]*sockets{}, unicast: map[bool][]*net.UDPConn{},
	}
	n.retry = time.AfterFunc(recheck, n.changed.Raise)
	events, err := subscribe()
	spawn(func(ctx context.Context) error {
		if err == nil {
			err = awaitEvents(ctx, events, n.changed.Raise)
		}
		if ctx.Err() == nil {
			log.Warn("cannot watch network interfaces, so they are polled", "error", err)
		}
		for async.Sleep(ctx, recheck, nil) {
			n.changed.Raise()
		}
		return nil
	})
	return n
}

// Close closes all sockets.
func (n *Network) Close() {
	n.retry.Stop()
	for _, s := range n.ifaces {
		closeAll(s.listener, s.sender)
	}
	closeAll(slices.Concat(n.unicast[false], n.unicast[true])...)
}

// Changed delivers when Sync should be called.
func (n *Network) Changed() <-chan struct{} { return n.changed }

// Ready delivers when Take may have something.
func (n *Network) Ready() <-chan struct{} { return n.inbox.ready }

// Take returns the packets that have arrived.
func (n *Network) Take() []Packet { return n.inbox.take() }

// Sync opens and closes sockets to suit the selections. It returns the interfaces that are worth a scan:
// those that are new, have other addresses, or could not send before.
func (n *Network) Sync(selections []Selection) (fresh []Interface) {
	var present []interfaceState
	present, n.listErr = listInterfaces(selections)
	if n.listErr != nil {
		n.retry.Reset(recheck)
		return nil
	}
	n.skipped = max(0, len(present)-maxInterfaces)
	old := n.ifaces
	n.ifaces = map[Interface]*sockets{}
	for _, a := range present[:len(present)-n.skipped] {
		s := old[a.iface]
		if s != nil && s.index == a.index {
			delete(old, a.iface)
		} else {
			s = &sockets{index: a.index}
			n.log.Debug("discovering on an interface", "interface", a.iface)
		}
		if s.sendErr != nil || !slices.Equal(s.addresses, a.addresses) {
			fresh = append(fresh, a.iface)
		}
		s.addresses, n.ifaces[a.iface] = a.addresses, s
		n.openMissing(a.iface, s)
	}
	for iface, s := range old {
		closeAll(s.listener, s.sender)
		n.log.Debug("no longer discovering on an interface", "interface", iface)
	}
	return fresh
}

// openMissing opens the sockets that s lacks.
func (n *Network) openMissing(iface Interface, s *sockets) {
	group := n.group(iface)
	if s.listener == nil {
		s.listener, s.listenErr = openSocket(group, s.index, n.protocol.Hops)
		if s.listenErr == nil {
			n.read(iface, s.listener)
		}
	}
	switch {
	case s.sender != nil:
	case !n.protocol.UnicastReplies:
		s.sender, s.sendErr = s.listener, s.listenErr
	default:
		s.sender, s.sendErr = openSocket(anyPort(iface.IPv6), s.index, n.protocol.Hops)
		if s.sendErr == nil {
			n.read(iface, s.sender)
		}
	}
	if s.listenErr != nil || s.sendErr != nil {
		n.retry.Reset(recheck)
	}
}

func (n *Network) group(iface Interface) netip.AddrPort {
	if iface.IPv6 {
		return n.protocol.Group6
	}
	return n.protocol.Group4
}

func anyPort(ipv6 bool) netip.AddrPort {
	if ipv6 {
		return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
}

func (n *Network) read(iface Interface, conn *net.UDPConn) {
	n.spawn(func(ctx context.Context) error {
		buffer := make([]byte, MaxPacketBytes+1)
		for {
			size, from, err := conn.ReadFromUDPAddrPort(buffer)
			switch {
			case errors.Is(err, net.ErrClosed):
				return nil
			case err != nil:
				if !async.Sleep(ctx, settle, nil) {
					return nil
				}
			case size <= MaxPacketBytes:
				if from.Addr().Zone() != "" && iface.Name != "" { // Package net caches interface names for a minute.
					from = netip.AddrPortFrom(from.Addr().WithZone(iface.Name), from.Port())
				}
				n.inbox.add(Packet{Interface: iface, From: from, Data: bytes.Clone(buffer[:size])})
			}
		}
	})
}

// Interfaces returns the open interfaces, in order.
func (n *Network) Interfaces() []Interface {
	return slices.SortedFunc(maps.Keys(n.ifaces), func(a, b Interface) int { return strings.Compare(a.String(), b.String()) })
}

// Send multicasts data on an interface, without waiting. Health tells of a failure.
func (n *Network) Send(iface Interface, data []byte) {
	if s := n.ifaces[iface]; s != nil && s.sender != nil {
		s.sendErr = sendNow(s.sender, data, n.group(iface), s.index)
		if s.sendErr != nil {
			n.retry.Reset(recheck)
		}
	}
}

// SendTo sends data to one host, without waiting.
func (n *Network) SendTo(to netip.AddrPort, data []byte) error {
	ipv6, index := to.Addr().Is6(), 0
	if zone := to.Addr().Zone(); zone != "" {
		found, err := net.InterfaceByName(zone)
		if err != nil {
			return err
		}
		index = found.Index
	}
	for i := range maxUnicastSockets {
		if i == len(n.unicast[ipv6]) {
			conn, err := openSocket(anyPort(ipv6), 0, 0)
			if err != nil {
				return err
			}
			n.unicast[ipv6] = append(n.unicast[ipv6], conn)
			n.read(Interface{}, conn)
		}
		if err := sendNow(n.unicast[ipv6][i], data, to, index); !errors.Is(err, syscall.EAGAIN) {
			return err
		}
	}
	return errors.New("all send buffers are full")
}

// Health returns an error if nothing can be sent on any chosen interface, and warnings for lesser faults.
func (n *Network) Health(selection Selection) (warnings []string, err error) {
	if n.listErr != nil {
		return nil, fmt.Errorf("cannot list network interfaces: %w", n.listErr)
	}
	works := map[string]bool{}
	for iface, s := range n.ifaces {
		works[iface.Name] = works[iface.Name] || s.sendErr == nil
	}
	var failure error
	usable := false
	for _, iface := range n.Interfaces() {
		switch s := n.ifaces[iface]; {
		case !selection.Has(iface.Name):
		case s.sendErr == nil:
			usable = true
			if s.listenErr != nil {
				warnings = append(warnings,
					fmt.Sprintf("cannot hear announcements on %s, so devices appear only at the next scan: %v", iface, s.listenErr))
			}
		case works[iface.Name] && iface.IPv6 && errors.Is(s.sendErr, syscall.EADDRNOTAVAIL): // Duplicate address detection is running.
		default:
			fault := fmt.Errorf("cannot search on %s: %w", iface, s.sendErr)
			warnings, failure = append(warnings, fault.Error()), cmp.Or(failure, fault)
		}
	}
	if n.skipped > 0 {
		warnings = append(warnings,
			fmt.Sprintf("at most %d pairs of interface and IP version are searched; choose with interfaces", maxInterfaces))
	}
	if !usable {
		return nil, cmp.Or(failure, selection.noInterfaceError())
	}
	return warnings, nil
}

func closeAll(conns ...*net.UDPConn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close() // A listener may be the sender too.
		}
	}
}
