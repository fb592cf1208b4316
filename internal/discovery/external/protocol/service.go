package protocol

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	// RegistrationSocket is the agent's, in the handlers' folder.
	RegistrationSocket = "agent-registration.sock"

	maxRegistrationBytes = 16 << 10
	bufferBytes          = 4 << 10
	windowBytes          = 64 << 10
	connectTimeout       = 5 * time.Second
)

type message interface {
	marshal() []byte
	unmarshal([]byte) error
}

// sized notes how large a message was.
type sized struct {
	message
	bytes int
}

func (s *sized) unmarshal(data []byte) error {
	s.bytes = len(data)
	return s.message.unmarshal(data)
}

type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(value any) ([]byte, error) {
	if m, ok := value.(message); ok {
		return m.marshal(), nil
	}
	return nil, fmt.Errorf("cannot encode a %T", value)
}

func (codec) Unmarshal(data []byte, value any) error {
	if m, ok := value.(message); ok {
		return m.unmarshal(data)
	}
	return fmt.Errorf("cannot decode a %T", value)
}

func newServer(maxRequestBytes int, service *grpc.ServiceDesc) *grpc.Server {
	server := grpc.NewServer(grpc.ForceServerCodec(codec{}), grpc.MaxRecvMsgSize(maxRequestBytes), grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(connectTimeout), grpc.ReadBufferSize(bufferBytes), grpc.WriteBufferSize(bufferBytes))
	server.RegisterService(service, nil)
	return server
}

// NewAgentServer returns the agent's side of the protocol.
func NewAgentServer(register func(Registration) error) *grpc.Server {
	return newServer(maxRegistrationBytes, &grpc.ServiceDesc{ServiceName: "v0.Registration", Methods: []grpc.MethodDesc{{
		MethodName: "RegisterDiscoveryHandler",
		Handler: func(_ any, _ context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var request Registration
			if err := read(&request); err != nil {
				return nil, err
			}
			return &Empty{}, async.Guard(func() error { return register(request) })
		},
	}}})
}

// NewHandlerServer returns a handler's side of the protocol.
func NewHandlerServer(discover func(ctx context.Context, request Request, send func(Response) error) error) *grpc.Server {
	return newServer(MaxMessageBytes, &grpc.ServiceDesc{ServiceName: "v0.DiscoveryHandler", Streams: []grpc.StreamDesc{{
		StreamName:    "Discover",
		ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error {
			var request Request
			if err := stream.RecvMsg(&request); err != nil {
				return err
			}
			return async.Guard(func() error {
				return discover(stream.Context(), request, func(list Response) error { return stream.SendMsg(&list) })
			})
		},
	}}})
}

// Client is one connection, to an agent or to a handler.
type Client struct {
	conn *grpc.ClientConn
	raw  net.Conn
}

// Dial connects at once, so that a failure is the system's own plain error. The Client never
// connects again: make a new one.
func Dial(ctx context.Context, network, address string) (*Client, error) {
	// TCP probes notice a pod that has vanished. gRPC's own pings would be punished by many servers.
	dialer := net.Dialer{Timeout: connectTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 3 * time.Second, Count: 3}}
	raw, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	unused := make(chan net.Conn, 1)
	unused <- raw
	close(unused)
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if raw := <-unused; raw != nil {
				return raw, nil
			}
			return nil, errors.New("the connection was lost")
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithReadBufferSize(bufferBytes),
		grpc.WithWriteBufferSize(bufferBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec{}), grpc.MaxCallRecvMsgSize(MaxMessageBytes)))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return &Client{conn: conn, raw: raw}, nil
}

// Greet begins the HTTP/2 handshake ahead of the first call. Servers drop a client that says nothing.
func (c *Client) Greet() { c.conn.Connect() }

// Close ends the connection and its calls.
func (c *Client) Close() {
	_ = c.conn.Close()
	_ = c.raw.Close() // gRPC does not have it before the first call.
}

// Register announces a handler to the agent.
func (c *Client) Register(ctx context.Context, registration Registration) error {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	return c.conn.Invoke(ctx, "/v0.Registration/RegisterDiscoveryHandler", &registration, &Empty{})
}

// Lost waits, after a call, for the peer to hang up. It returns false if ctx ends first.
func (c *Client) Lost(ctx context.Context) bool {
	return c.conn.WaitForStateChange(ctx, connectivity.Ready)
}

// Stream is the lists that a handler sends for one request.
type Stream struct{ stream grpc.ClientStream }

// Discover fails only if the peer does not speak gRPC. The handler's own errors come from Next.
func (c *Client) Discover(ctx context.Context, request Request) (Stream, error) {
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/v0.DiscoveryHandler/Discover")
	if err != nil {
		return Stream{}, err
	}
	if err := stream.SendMsg(&request); err != nil && !errors.Is(err, io.EOF) {
		return Stream{}, err
	}
	return Stream{stream}, stream.CloseSend()
}

// Next waits for a list, and tells its size in bytes. The error is io.EOF if the handler has finished.
func (s Stream) Next() (list Response, size int, err error) {
	received := sized{message: &list}
	err = s.stream.RecvMsg(&received)
	return list, received.bytes, err
}
