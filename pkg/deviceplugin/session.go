package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/internal/base/async"
)

// session is one registration of a resource: a fresh socket, a Register call, one stream, and the pause
// after it. While its stream is open it has no goroutine but gRPC's, and accepts no further connection.
type session struct {
	resource *resource
	kubelet  *kubeletConn
	name     string // of the socket
	changed  async.Signal
	ctx      context.Context
	end      context.CancelCauseFunc // with nil, unless the cause belongs in Status

	// Guarded by Server.mu.
	socket   *socket
	opened   time.Time
	hungUp   <-chan struct{} // nil until the stream opens
	deadline *time.Timer     // for the stream to open
}

// startSession registers r in the background. The caller holds s.mu.
func (s *Server) startSession(r *resource) *session {
	session := &session{resource: r, kubelet: s.kubelet, name: socketName(r.name, s.serial.Add(1)), changed: async.NewSignal()}
	session.ctx, session.end = context.WithCancelCause(s.kubelet.ctx)
	s.registering++
	s.registrations.Add(1)
	s.sessions.Add(1)
	s.spawn(r.name, func() {
		defer s.registrations.Done()
		if err := s.protect(r.name, func() error { return s.register(session) }); err != nil {
			session.end(err)
		}
		context.AfterFunc(session.ctx, func() {
			defer s.sessions.Done()
			s.safely(r.name, func() { s.retire(session) })
		})
		s.mu.Lock()
		defer s.mu.Unlock()
		s.registering--
		s.dispatch()
	})
	return session
}

func (s *Server) register(session *session) error {
	// The kubelet dials back before it answers.
	if err := s.serve(session); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(session.ctx, s.timing.register)
	defer cancel()
	_, err := plugin.NewRegistrationClient(session.kubelet.client).Register(ctx, &plugin.RegisterRequest{
		Version: plugin.Version, Endpoint: session.name, ResourceName: session.resource.name, Options: pluginOptions(),
	})
	if status.Code(err) == codes.DeadlineExceeded {
		return fmt.Errorf("the kubelet did not answer Register within %v", s.timing.register)
	}
	if err != nil {
		return errors.New(status.Convert(err).Message())
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if session.hungUp == nil {
		session.deadline = time.AfterFunc(s.timing.open, func() {
			session.end(fmt.Errorf("the kubelet did not ask for its devices within %v", s.timing.open))
		})
	}
	return nil
}

func (s *Server) serve(session *session) error {
	socket, err := listen(s.dir, session)
	if err != nil {
		return err
	}
	s.spawn(session.resource.name, func() {
		if err := s.grpc.Serve(acceptor{socket}); !errors.Is(err, errHasStream) {
			session.end(err)
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	session.socket = socket
	s.sockets[session.name] = session
	return nil
}

// retire clears away a session that has ended, and then lets its resource register again.
//
// Up to 1.36 the kubelet knows plugins by resource name, so when it notices that an old stream has ended
// it disconnects whichever holds the name by then. It notices only after working through the lists before,
// and shows it by hanging up. So wait for that, and a moment more.
func (s *Server) retire(session *session) {
	socket, hungUp, pause := s.noteEnd(session)
	defer s.release(session)
	if socket != nil {
		_ = socket.Close()
		if hungUp != nil {
			async.Sleep(s.halted, s.timing.hangUp, hungUp)
		}
		socket.disconnect()
	}
	async.Sleep(session.kubelet.ctx, pause, nil)
}

func (s *Server) noteEnd(session *session) (_ *socket, hungUp <-chan struct{}, pause time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sockets, session.name)
	if session.deadline != nil {
		session.deadline.Stop()
	}
	r := session.resource
	if r.session != session || session.kubelet.ctx.Err() != nil {
		return session.socket, session.hungUp, 0
	}
	s.mark(r, r.wanted, false)
	cause := context.Cause(session.ctx)
	if errors.Is(cause, errRemoved) || !r.wanted || (session.hungUp != nil && time.Since(session.opened) > s.timing.maxRetry) {
		r.retry.Reset()
	}
	if r.wanted && !errors.Is(cause, context.Canceled) && !errors.Is(cause, errRemoved) {
		// Without the socket's name, the same fault reads the same at each try.
		reason := strings.ReplaceAll(cause.Error(), session.name, socketPrefix+"*"+socketSuffix)
		s.failures[r.name] = fmt.Errorf("cannot offer %s to the kubelet in %s: %s", r.name, s.dir, reason)
		s.statusChanged.Raise()
	}
	return session.socket, session.hungUp, r.retry.Next()
}

func (s *Server) release(session *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := session.resource; r.session == session {
		s.requeue(r)
		s.dispatch()
	}
}
