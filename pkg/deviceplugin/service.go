package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	// maxListBytes is the most that the kubelet receives. Refusing more here gives the failure a cause.
	maxListBytes = 4 << 20
	// readBufferBytes is kept by each connection, and holds a usual request. Write buffers are shared.
	readBufferBytes = 256
	// messageHeaderBytes is the least that HTTP/2 and gRPC put before a message.
	messageHeaderBytes = 9 + 5
)

var errRemoved = errors.New("the resource was removed")

// service answers the kubelet's calls, on all sockets.
type service struct {
	plugin.UnimplementedDevicePluginServer
	server *Server
}

func newGRPCServer(s *Server) *grpc.Server {
	server := grpc.NewServer(
		grpc.ReadBufferSize(readBufferBytes),
		grpc.WriteBufferSize(bufferBytes),
		grpc.MaxSendMsgSize(maxListBytes),
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
			err = s.protect(resourceOf(ctx), func() (err error) { reply, err = handle(ctx, request); return err })
			return reply, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.protect(resourceOf(stream.Context()), func() error { return handle(service, stream) })
		}))
	plugin.RegisterDevicePluginServer(server, service{server: s})
	return server
}

func resourceOf(ctx context.Context) string { return connOf(ctx).socket.session.resource.name }

func pluginOptions() *plugin.DevicePluginOptions {
	return &plugin.DevicePluginOptions{GetPreferredAllocationAvailable: true}
}

func (service) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return pluginOptions(), nil
}

func (service) PreStartContainer(context.Context, *plugin.PreStartContainerRequest) (*plugin.PreStartContainerResponse, error) {
	return &plugin.PreStartContainerResponse{}, nil
}

func (v service) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	s, conn := v.server, connOf(stream.Context())
	session := conn.socket.session
	if !s.noteOpen(conn) {
		return status.Error(codes.FailedPrecondition, "this socket serves one stream, and has had it")
	}
	defer session.end(nil)
	conn.socket.stopAccepting()

	var sent []Device
	var sendTook time.Duration
	for first := true; ; first = false {
		devices, wanted, held := s.listFor(session)
		// After its restart, the kubelet fails a pod whose resource is late.
		var late time.Duration
		switch {
		case first && !held:
			late = s.pace.waitBehindChanges(session.ctx)
			devices, wanted, _ = s.listFor(session)
		case !first && !slices.Equal(devices, sent):
			late = sendTook + s.pace.wait(session.ctx)
			devices, wanted, _ = s.listFor(session)
		}
		// The caller lists an ID as Unhealthy for a while before it drops it. A long wait must not cut that short.
		linger := late > lateList && withdrawsAny(sent, devices)
		if linger {
			devices, wanted = withDropped(sent, devices), true
		}
		if session.ctx.Err() != nil {
			return nil
		}
		if !s.isStopping() && (first || !slices.Equal(devices, sent)) {
			began := time.Now()
			if err := s.sendList(stream, devices); err != nil {
				return err
			}
			sendTook = time.Since(began)
		}
		sent = devices
		if linger {
			async.Sleep(stream.Context(), min(late, longestLinger), s.stopping)
			continue
		}
		if !wanted && !s.isStopping() {
			session.end(errRemoved)
			return nil
		}
		select {
		case <-session.changed:
		case <-session.ctx.Done():
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (s *Server) sendList(stream plugin.DevicePlugin_ListAndWatchServer, devices []Device) error {
	conn, list := connOf(stream.Context()), listOf(devices)
	session := conn.socket.session
	end := conn.written.Load() + int64(messageHeaderBytes+proto.Size(list))
	if err := stream.Send(list); err != nil {
		// Other failures mean that the kubelet has gone.
		if code := status.Code(err); code == codes.ResourceExhausted || code == codes.Internal {
			session.end(fmt.Errorf("cannot send its %d devices: %s", len(devices), status.Convert(err).Message()))
		}
		return err
	}
	s.noteSent(session)
	// Send only queues the list, and gRPC's writer then lets all other goroutines go first. On a busy
	// node, a pod that OnListed attracts could reach the kubelet before this process runs again.
	if s.options.OnListed != nil && conn.awaitWritten(stream.Context(), end) {
		s.options.OnListed(session.resource.name, devices)
	}
	return nil
}

// noteOpen reports whether this is the session's first stream.
func (s *Server) noteOpen(conn *pluginConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	session := conn.socket.session
	if session.hungUp != nil {
		return false
	}
	session.hungUp, session.opened = conn.closed, time.Now()
	if session.deadline != nil {
		session.deadline.Stop()
		session.deadline = nil
	}
	return true
}

func (s *Server) listFor(session *session) (devices []Device, wanted, held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return session.resource.devices, session.resource.wanted, session.resource.held
}

func (s *Server) noteSent(session *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := session.resource; r.session == session && session.ctx.Err() == nil {
		delete(s.failures, r.name)
		s.mark(r, r.wanted, true)
		r.held = r.hasHolder
	}
}

func listOf(devices []Device) *plugin.ListAndWatchResponse {
	entries := make([]plugin.Device, len(devices))
	list := &plugin.ListAndWatchResponse{Devices: make([]*plugin.Device, len(devices))}
	for i, device := range devices {
		entry := &entries[i]
		entry.ID, entry.Health = device.ID, plugin.Unhealthy
		if device.Healthy {
			entry.Health = plugin.Healthy
		}
		list.Devices[i] = entry
	}
	return list
}
