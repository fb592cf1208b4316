//go:build !linux

package multicast

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
)

func openSocket(netip.AddrPort, int, int) (*net.UDPConn, error) {
	return nil, fmt.Errorf("network discovery needs Linux: %w", errors.ErrUnsupported)
}

func sendNow(*net.UDPConn, []byte, netip.AddrPort, int) error { return errors.ErrUnsupported }

func subscribe() (*os.File, error) { return nil, errors.ErrUnsupported }
