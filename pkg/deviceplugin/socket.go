package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	socketPrefix = "petiole-"
	socketSuffix = ".sock"
)

// socketName has the same length for any resource. The serial alone makes it unique.
func socketName(resource string, serial uint64) string {
	return fmt.Sprintf("%s%06x-%010x%s", socketPrefix, crc32.ChecksumIEEE([]byte(resource))>>8, serial%(1<<40), socketSuffix)
}

func isSocketName(name string) bool {
	const digit = "[0-9a-f]"
	matches, _ := filepath.Match(socketPrefix+strings.Repeat(digit, 6)+"-"+strings.Repeat(digit, 10)+socketSuffix, name)
	return matches
}

// socket is a session's listener. Closing it removes the file, and leaves its connections open.
type socket struct {
	*net.UnixListener
	session *session

	mu           sync.Mutex
	conns        []*pluginConn
	disconnected bool
}

// pluginConn is a connection from the kubelet.
type pluginConn struct {
	watchedConn
	socket *socket
	closed chan struct{}
	// written counts the bytes that the kernel has taken, and grown tells of more.
	written atomic.Int64
	grown   async.Signal
}

func (c *pluginConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	c.written.Add(int64(n))
	c.grown.Raise()
	return n, err
}

// awaitWritten returns false if ctx ends before the connection has carried so many bytes.
func (c *pluginConn) awaitWritten(ctx context.Context, total int64) bool {
	for c.written.Load() < total {
		if !c.grown.Wait(ctx) {
			return false
		}
	}
	return true
}

// route is a connection's local address. Requests name no resource, so this is how they find theirs.
type route struct {
	net.Addr
	conn *pluginConn
}

func (c *pluginConn) LocalAddr() net.Addr { return route{Addr: c.Conn.LocalAddr(), conn: c} }

// connOf returns the connection on which a request came.
func connOf(ctx context.Context) *pluginConn {
	from, _ := peer.FromContext(ctx)
	local, _ := from.LocalAddr.(route)
	return local.conn
}

func listen(dir string, session *session) (*socket, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, session.name)})
	if err != nil {
		return nil, err
	}
	return &socket{UnixListener: listener, session: session}, nil
}

var errHasStream = errors.New("the socket has its stream")

// acceptor is the socket as gRPC has it. When gRPC is done with it, the file must stay.
type acceptor struct{ *socket }

func (a acceptor) Close() error {
	a.stopAccepting()
	return nil
}

// stopAccepting frees the goroutine that waits for connections: the kubelet makes only one.
func (s *socket) stopAccepting() {
	_ = s.SetDeadline(time.Unix(1, 0)) // It fails only once the socket is closed.
}

func (s *socket) Accept() (net.Conn, error) {
	raw, err := s.UnixListener.Accept()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errHasStream
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disconnected {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	conn := &pluginConn{socket: s, closed: make(chan struct{}), grown: async.NewSignal()}
	conn.watchedConn = watchedConn{Conn: raw, onClose: func() { s.forget(conn) }}
	s.conns = append(s.conns, conn)
	return conn, nil
}

func (s *socket) forget(conn *pluginConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.conns, conn); i >= 0 {
		s.conns = slices.Delete(s.conns, i, i+1)
		close(conn.closed)
	}
}

// disconnect closes the connections that are still open.
func (s *socket) disconnect() {
	s.mu.Lock()
	s.disconnected = true
	conns := slices.Clone(s.conns)
	s.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}

// listSockets returns the paths of the sockets that some Server made in dir.
func listSockets(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // A directory that cannot be read shows in Status when the kubelet is dialled.
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket && isSocketName(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// removeStale spares the sockets that still listen: they belong to a Server that is handing over to us.
func (s *Server) removeStale(paths []string) {
	for _, path := range paths {
		conn, err := new(net.Dialer).DialContext(context.WithoutCancel(s.halted), "unix", path)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				s.log.Warn("Cannot remove a stale socket", "error", err)
			}
		}
	}
}
