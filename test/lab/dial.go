//go:build e2e

package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Dialer returns a function that dials an IP address from inside one of the lab's hosts.
func Dialer(host string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		return inNetwork(host, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
	}
}

// Listen listens on a TCP address inside one of the lab's hosts.
func Listen(host, address string) (net.Listener, error) {
	return inNetwork(host, func() (net.Listener, error) { return net.Listen("tcp", address) })
}

// ListenUDP is Listen for UDP.
func ListenUDP(host, address string) (net.PacketConn, error) {
	return inNetwork(host, func() (net.PacketConn, error) { return net.ListenPacket("udp", address) })
}

// inNetwork relies on a socket staying in the namespace of the thread that made it.
func inNetwork[Socket any](host string, open func() (Socket, error)) (none Socket, err error) {
	there, err := os.Open("/run/netns/lab-" + host)
	if err != nil {
		return none, err
	}
	defer there.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return none, err
	}
	defer home.Close()
	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
		return none, fmt.Errorf("entering the network of %s: %w", host, err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Errorf("a thread is stuck in the network of %s: %w", host, err))
		}
	}()
	return open()
}

// noProxy overrides the environment's proxy, which the lab cannot reach.
func noProxy(*http.Request) (*url.URL, error) { return nil, nil }
