package apitest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// network is the server's listener, and the place where connections fail.
type network struct {
	socket net.Listener // nil in memory
	dialed chan net.Conn
	closed chan struct{}
	once   sync.Once

	mu          sync.Mutex
	conns       map[*conn]bool
	down, holed bool
}

func newNetwork(inMemory bool) (n *network, err error) {
	n = &network{dialed: make(chan net.Conn), closed: make(chan struct{}), conns: map[*conn]bool{}}
	if !inMemory {
		n.socket, err = net.Listen("tcp", "127.0.0.1:0")
	}
	return n, err
}

func (n *network) Addr() net.Addr {
	if n.socket != nil {
		return n.socket.Addr()
	}
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 6443} // Only a name, which the certificate has.
}

func (n *network) Close() error {
	n.once.Do(func() { close(n.closed) })
	if n.socket != nil {
		return n.socket.Close()
	}
	return nil
}

func (n *network) Accept() (net.Conn, error) {
	for {
		raw, err := n.incoming()
		if err != nil {
			return nil, err
		}
		if c := n.admit(raw); c != nil {
			return c, nil
		}
		// Giving up the port instead would let another test take it.
		_ = raw.Close()
	}
}

func (n *network) incoming() (net.Conn, error) {
	if n.socket != nil {
		return n.socket.Accept()
	}
	select {
	case raw := <-n.dialed:
		return raw, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *network) admit(raw net.Conn) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down {
		return nil
	}
	c := &conn{Conn: raw, network: n}
	c.frozen.Store(n.holed)
	n.conns[c] = true
	return c
}

func (n *network) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: "tcp", Addr: n.Addr(), Err: syscall.ECONNREFUSED}
	n.mu.Lock()
	down := n.down
	n.mu.Unlock()
	if down {
		return nil, refused
	}
	near, far := net.Pipe()
	client, server := buffer(near), buffer(far)
	var err error = refused
	select {
	case n.dialed <- server:
		return client, nil
	case <-n.closed:
	case <-ctx.Done():
		err = ctx.Err()
	}
	_, _ = client.Close(), server.Close()
	return nil, err
}

// set changes the fate of new connections, and then applies each, if not nil, to the present ones.
func (n *network) set(down, holed bool, each func(*conn)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down, n.holed = down, holed
	if each != nil {
		for c := range n.conns {
			each(c)
		}
	}
}

// conn is the server's end of a connection. Once frozen it passes nothing, not even its closing.
type conn struct {
	net.Conn
	network *network
	frozen  atomic.Bool
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.frozen.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	if c.frozen.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	if c.frozen.Load() {
		return nil
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.sever()
	return nil
}

func (c *conn) freeze() { c.frozen.Store(true) }

// sever needs the network's lock.
func (c *conn) sever() {
	delete(c.network.conns, c)
	_ = c.Conn.Close()
}

// buffered gives a pipe the send buffer of a socket. Without one, two peers that write at once wait
// for each other.
type buffered struct {
	net.Conn
	queue  chan []byte
	closed chan struct{}
	once   sync.Once
}

func buffer(pipe net.Conn) net.Conn {
	b := &buffered{Conn: pipe, queue: make(chan []byte, 1024), closed: make(chan struct{})}
	go func() {
		for {
			select {
			case data := <-b.queue:
				_, _ = pipe.Write(data) // The reader learns of a closed pipe by itself.
			case <-b.closed:
				return
			}
		}
	}()
	return b
}

func (b *buffered) Write(p []byte) (int, error) {
	select {
	case b.queue <- bytes.Clone(p):
		return len(p), nil
	case <-b.closed:
		return 0, net.ErrClosed
	}
}

// Close drops what is unsent, as a reset does.
func (b *buffered) Close() error {
	b.once.Do(func() { close(b.closed) })
	return b.Conn.Close()
}
