package multicast

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// The kernel charges only for what is queued. It caps the request at net.core.rmem_max.
const receiveBufferBytes = 2 << 20

// openSocket binds to local, which is a group to join or a wildcard. An index of 0 is no interface.
//
// Package net would bind a group's socket to the wildcard, and so take unicast packets away from the
// host's own avahi or wsdd. Bound to the group, it also gets nothing that a router has forwarded.
func openSocket(local netip.AddrPort, index, hops int) (*net.UDPConn, error) {
	family := unix.AF_INET
	if local.Addr().Is6() {
		family = unix.AF_INET6
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), "udp")
	defer file.Close()
	if err := configure(fd, local.Addr(), index, hops); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	if err := unix.Bind(fd, sockaddr(local, index)); err != nil {
		return nil, os.NewSyscallError("bind to "+local.String(), err)
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

func configure(fd int, local netip.Addr, index, hops int) error {
	var err error
	keep := func(failure error) { err = cmp.Or(err, failure) }
	set := func(level, option, value int) { keep(unix.SetsockoptInt(fd, level, option, value)) }
	set(unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBufferBytes)
	if local.IsMulticast() {
		set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		set(unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	}
	switch {
	case index == 0:
	case local.Is4():
		set(unix.IPPROTO_IP, unix.IP_MULTICAST_ALL, 0) // Or it hears the group on other interfaces too.
		set(unix.IPPROTO_IP, unix.IP_MULTICAST_TTL, hops)
		keep(unix.SetsockoptIPMreqn(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(index)}))
		if local.IsMulticast() {
			keep(unix.SetsockoptIPMreqn(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP,
				&unix.IPMreqn{Multiaddr: local.As4(), Ifindex: int32(index)}))
		}
	default:
		set(unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, hops)
		set(unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, index)
		if local.IsMulticast() {
			keep(unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP,
				&unix.IPv6Mreq{Multiaddr: local.As16(), Interface: uint32(index)}))
		}
	}
	if local.Is6() {
		set(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1)
	}
	return err
}

func sockaddr(address netip.AddrPort, index int) unix.Sockaddr {
	if address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port()), ZoneId: uint32(index)}
}

// sendNow fails with EAGAIN where package net would wait.
func sendNow(conn *net.UDPConn, data []byte, to netip.AddrPort, index int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Sendto(int(fd), data, 0, sockaddr(to, index)) })
	return errors.Join(closed, err)
}

// subscribe returns a file that is readable when an interface or address has changed. It needs no privilege.
func subscribe() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("netlink socket", err)
	}
	groups := &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR}
	if err := unix.Bind(fd, groups); err != nil {
		return nil, errors.Join(os.NewSyscallError("netlink bind", err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}
