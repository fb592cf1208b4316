// Package protocol is the gRPC protocol between an agent and an external discovery handler.
//
// Its messages are generated from pkg/handler/discovery.proto, under a protobuf package of their own; see
// hack/protogen. The services are bound here, since their paths must keep Akri's package v0.
package protocol

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	// RegistrationSocket is the agent's socket in the handlers' directory.
	RegistrationSocket = "agent-registration.sock"

	maxRegistrationBytes = 16 << 10
	bufferBytes          = 4 << 10
	windowBytes          = 64 << 10
	connectTimeout       = 5 * time.Second
)

func newServer(maxRequestBytes int, service *grpc.ServiceDesc) *grpc.Server {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxRequestBytes), grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(connectTimeout), grpc.ReadBufferSize(bufferBytes), grpc.WriteBufferSize(bufferBytes))
	server.RegisterService(service, nil)
	return server
}

// sendSorted sends maps in the order of their keys, so that a peer sees equal messages as equal bytes.
func sendSorted(send func(any) error, message proto.Message) error {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return err
	}
	var encoded emptypb.Empty // gRPC sends its unknown fields as they are.
	encoded.ProtoReflect().SetUnknown(data)
	return send(&encoded)
}

// NewAgentServer returns the agent's side of the protocol.
func NewAgentServer(register func(*RegisterDiscoveryHandlerRequest) error) *grpc.Server {
	return newServer(maxRegistrationBytes, &grpc.ServiceDesc{ServiceName: "v0.Registration", Methods: []grpc.MethodDesc{{
		MethodName: "RegisterDiscoveryHandler",
		Handler: func(_ any, _ context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var request RegisterDiscoveryHandlerRequest
			if err := read(&request); err != nil {
				return nil, err
			}
			return &emptypb.Empty{}, async.Guard(func() error { return register(&request) })
		},
	}}})
}

// NewHandlerServer returns a handler's side of the protocol.
func NewHandlerServer(discover func(ctx context.Context, request discovery.Request, send func([]*Device) error) error) *grpc.Server {
	return newServer(MaxMessageBytes, &grpc.ServiceDesc{ServiceName: "v0.DiscoveryHandler", Streams: []grpc.StreamDesc{{
		StreamName:    "Discover",
		ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error {
			var received DiscoverRequest
			if err := stream.RecvMsg(&received); err != nil {
				return err
			}
			request := discovery.Request{Details: received.DiscoveryDetails, Properties: map[string][]byte{}}
			for name, value := range received.DiscoveryProperties {
				request.Properties[name] = value.GetVec()
			}
			send := func(devices []*Device) error { return sendSorted(stream.SendMsg, &DiscoverResponse{Devices: devices}) }
			return async.Guard(func() error { return discover(stream.Context(), request, send) })
		},
	}}})
}
