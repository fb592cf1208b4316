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
	maxLinks = 128
	// A datagram to an absent host fills its socket's send buffer until ARP gives up, so there are several.
	maxUnicastSockets = 32
	// settle gathers the several events of one change.
	settle = 100 * time.Millisecond
	// recheck is for mending what failed, and for hosts whose changes cannot be watched.
	recheck = 5 * time.Second
)

// Link is one interface with one version of IP.
type Link struct {
	Name string
	IPv6 bool
}

func (l Link) String() string {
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

// Network is for one goroutine.
type Network struct {
	protocol Protocol
	log      *slog.Logger
	spawn    func(func(context.Context) error)
	inbox    inbox
	changed  async.Signal
	retry    *time.Timer

	links   map[Link]*sockets
	unicast map[bool][]*net.UDPConn // By whether they are IPv6.
	listErr error
	skipped int
}

// sockets serve one Link.
type sockets struct {
	index     int
	addresses []netip.Addr
	listener  *net.UDPConn
	sender    *net.UDPConn
	// deaf is why there is no listener, and mute why nothing can be sent.
	deaf, mute error
}

// Open starts to watch the interfaces. spawn runs a goroutine whose context ends before or soon after Close.
func Open(protocol Protocol, log *slog.Logger, spawn func(func(context.Context) error)) *Network {
	n := &Network{
		protocol: protocol, log: log, spawn: spawn,
		inbox: inbox{ready: async.NewSignal()}, changed: async.NewSignal(),
		links: map[Link]*sockets{}, unicast: map[bool][]*net.UDPConn{},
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
	for _, s := range n.links {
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

// Sync opens and closes sockets to suit the selections. It returns the links that are worth a scan:
// those that are new, have other addresses, or could not send before.
func (n *Network) Sync(selections []Selection) (fresh []Link) {
	var present []attachment
	present, n.listErr = attachments(selections)
	if n.listErr != nil {
		n.retry.Reset(recheck)
		return nil
	}
	n.skipped = max(0, len(present)-maxLinks)
	old := n.links
	n.links = map[Link]*sockets{}
	for _, a := range present[:len(present)-n.skipped] {
		s := old[a.link]
		if s != nil && s.index == a.index {
			delete(old, a.link)
		} else {
			s = &sockets{index: a.index}
			n.log.Debug("discovering on an interface", "link", a.link)
		}
		if s.mute != nil || !slices.Equal(s.addresses, a.addresses) {
			fresh = append(fresh, a.link)
		}
		s.addresses, n.links[a.link] = a.addresses, s
		n.complete(a.link, s)
	}
	for link, s := range old {
		closeAll(s.listener, s.sender)
		n.log.Debug("no longer discovering on an interface", "link", link)
	}
	return fresh
}

// complete opens the sockets that s lacks.
func (n *Network) complete(link Link, s *sockets) {
	group := n.group(link)
	if s.listener == nil {
		s.listener, s.deaf = openSocket(group, s.index, n.protocol.Hops)
		if s.deaf == nil {
			n.read(link, s.listener)
		}
	}
	switch {
	case !n.protocol.UnicastReplies:
		if s.sender == nil {
			s.sender, s.mute = s.listener, s.deaf
		}
	case s.sender == nil:
		s.sender, s.mute = openSocket(anyPort(link.IPv6), s.index, n.protocol.Hops)
		if s.mute == nil {
			n.read(link, s.sender)
		}
	}
	if s.deaf != nil || s.mute != nil {
		n.retry.Reset(recheck)
	}
}

func (n *Network) group(link Link) netip.AddrPort {
	if link.IPv6 {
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

func (n *Network) read(link Link, conn *net.UDPConn) {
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
				if from.Addr().Zone() != "" && link.Name != "" { // Go's own names for zones can be a minute old.
					from = netip.AddrPortFrom(from.Addr().WithZone(link.Name), from.Port())
				}
				n.inbox.add(Packet{Link: link, From: from, Data: bytes.Clone(buffer[:size])})
			}
		}
	})
}

// Links returns the open links, in order.
func (n *Network) Links() []Link {
	return slices.SortedFunc(maps.Keys(n.links), func(a, b Link) int { return strings.Compare(a.String(), b.String()) })
}

// Send multicasts data on a link, without waiting. Health tells of a failure.
func (n *Network) Send(link Link, data []byte) {
	if s := n.links[link]; s != nil && s.sender != nil {
		s.mute = sendNow(s.sender, data, n.group(link), s.index)
		if s.mute != nil {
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
			n.read(Link{}, conn)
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
	for link, s := range n.links {
		works[link.Name] = works[link.Name] || s.mute == nil
	}
	var failure error
	usable := false
	for _, link := range n.Links() {
		switch s := n.links[link]; {
		case !selection.Has(link.Name):
		case s.mute == nil:
			usable = true
			if s.deaf != nil {
				warnings = append(warnings, fmt.Sprintf("cannot hear announcements on %s, so devices appear only at the next scan: %v", link, s.deaf))
			}
		case works[link.Name] && link.IPv6 && errors.Is(s.mute, syscall.EADDRNOTAVAIL): // The address is still being checked.
		default:
			fault := fmt.Errorf("cannot search on %s: %w", link, s.mute)
			warnings, failure = append(warnings, fault.Error()), cmp.Or(failure, fault)
		}
	}
	if n.skipped > 0 {
		warnings = append(warnings, fmt.Sprintf("at most %d pairs of interface and IP version are searched; choose with interfaces", maxLinks))
	}
	if !usable {
		return nil, cmp.Or(failure, selection.noLinkError())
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
