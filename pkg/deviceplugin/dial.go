package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// kubeletSocket is the kubelet's name for its socket, in both of its directories.
	kubeletSocket = "kubelet.sock"
	// maxSocketPath is what Linux's sockaddr_un holds.
	maxSocketPath = 107
	// maxReplyBytes is far above gRPC's default, since pod resources has an entry for each ID on the node.
	maxReplyBytes = 64 << 20
	bufferBytes   = 4 << 10
)

// socketDir makes dir absolute, and checks that it has room for a socket's name of the given length.
func socketDir(purpose, dir string, nameLength int) (string, error) {
	if dir == "" {
		return "", errors.New("no " + purpose + " directory is given")
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", fmt.Errorf("%s directory %s: %w", purpose, dir, err)
	}
	if limit := maxSocketPath - len("/") - nameLength; len(absolute) > limit {
		return "", fmt.Errorf("%s directory %s is too long: it has %d bytes, and a socket's path leaves room for %d",
			purpose, absolute, len(absolute), limit)
	}
	return absolute, nil
}

func dialKubelet(ctx context.Context, dir string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, kubeletSocket))
}

// newKubeletClient calls dial at its first request. After a failure gRPC waits a second or more before it
// dials again, so callers make a new client instead.
func newKubeletClient(dial func(context.Context) (net.Conn, error)) (*grpc.ClientConn, error) {
	// The path stays out of the target, where it would be read as a URL.
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithReadBufferSize(bufferBytes),
		grpc.WithWriteBufferSize(bufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)))
}

// watchedConn tells when gRPC closes it, which gRPC does as soon as the peer has hung up.
type watchedConn struct {
	net.Conn
	onClose func()
}

func (c *watchedConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}
