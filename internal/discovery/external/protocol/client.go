package protocol

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/petiole/petiole/pkg/discovery"
)

// Client is one connection, to an agent or to a handler.
type Client struct {
	conn *grpc.ClientConn
	raw  net.Conn
}

// Dial connects at once, so that a failure is the system's own plain error. The Client never
// connects again: make a new one.
func Dial(ctx context.Context, network, address string) (*Client, error) {
	// TCP probes notice a pod that has vanished. Many servers drop a client that sends gRPC's own pings.
	probes := net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 3 * time.Second, Count: 3}
	dialer := net.Dialer{Timeout: connectTimeout, KeepAliveConfig: probes}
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
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes)))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return &Client{conn: conn, raw: raw}, nil
}

// Handshake begins the HTTP/2 handshake ahead of the first call. Servers drop a client that says nothing.
func (c *Client) Handshake() { c.conn.Connect() }

// Close ends the connection and its calls.
func (c *Client) Close() {
	_ = c.conn.Close()
	_ = c.raw.Close() // gRPC does not have it before the first call.
}

// Register announces a handler to the agent.
func (c *Client) Register(ctx context.Context, registration *RegisterDiscoveryHandlerRequest) error {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	return c.conn.Invoke(ctx, "/v0.Registration/RegisterDiscoveryHandler", registration, &emptypb.Empty{})
}

// WaitForHangUp waits, after a call, until the peer hangs up or ctx ends.
func (c *Client) WaitForHangUp(ctx context.Context) {
	c.conn.WaitForStateChange(ctx, connectivity.Ready)
}

// Stream is the lists that a handler sends for one request.
type Stream struct{ stream grpc.ClientStream }

// Discover fails only if the peer does not speak gRPC. The handler's own errors come from Next.
// Cancel ctx to release the Stream.
func (c *Client) Discover(ctx context.Context, request discovery.Request) (Stream, error) {
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/v0.DiscoveryHandler/Discover")
	if err != nil {
		return Stream{}, err
	}
	sent := &DiscoverRequest{DiscoveryDetails: request.Details, DiscoveryProperties: map[string]*ByteData{}}
	for name, value := range request.Properties {
		sent.DiscoveryProperties[name] = &ByteData{Vec: value}
	}
	if err := sendSorted(stream.SendMsg, sent); err != nil && !errors.Is(err, io.EOF) {
		return Stream{}, err
	}
	return Stream{stream}, stream.CloseSend()
}

// Next waits for a list, and returns it with its size in bytes. The error is io.EOF if the handler has finished.
func (s Stream) Next() (devices []*Device, size int, err error) {
	var undecoded emptypb.Empty // It knows no fields, so it keeps them all as bytes.
	if err := s.stream.RecvMsg(&undecoded); err != nil {
		return nil, 0, err
	}
	data := undecoded.ProtoReflect().GetUnknown()
	list, err := decodeList(data)
	if err != nil {
		return nil, 0, status.Error(codes.Internal, err.Error())
	}
	return list.Devices, len(data), nil
}

const (
	// MaxMessageBytes is gRPC's usual limit, which handlers are built to.
	MaxMessageBytes = 4 << 20
	// These bound a list's memory. An empty device or entry takes two bytes to send, and about a hundred once decoded.
	maxDevices = 10_000
	maxEntries = 100_000

	devicesField = 1 // Of DiscoverResponse.
)

// decodeList counts the devices and their entries first, since generated code allocates as it decodes.
func decodeList(data []byte) (*DiscoverResponse, error) {
	devices, entries := 0, 0
	for number, device := range delimitedFields(data) {
		if number == devicesField {
			devices++
			for range delimitedFields(device) {
				entries++
			}
		}
	}
	switch {
	case devices > maxDevices:
		return nil, fmt.Errorf("the list has more than %d devices", maxDevices)
	case entries > maxEntries:
		return nil, fmt.Errorf("the list has more than %d IDs, properties, mounts and device specs", maxEntries)
	}
	list := &DiscoverResponse{}
	return list, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, list)
}

// delimitedFields yields the strings and submessages of a message. It stops at a malformed field, as decoding will.
func delimitedFields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := message; len(rest) > 0; {
			number, kind, size := protowire.ConsumeField(rest)
			if size < 0 {
				return
			}
			_, _, tagSize := protowire.ConsumeTag(rest)
			content, _ := protowire.ConsumeBytes(rest[tagSize:size])
			if kind == protowire.BytesType && !yield(number, content) {
				return
			}
			rest = rest[size:]
		}
	}
}
