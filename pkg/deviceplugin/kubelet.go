package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/petiole/petiole/internal/base/async"
)

// kubeletConn is the one connection to one run of the kubelet. Its sessions end with it.
type kubeletConn struct {
	client *grpc.ClientConn
	// file is kubelet.sock. The connection keeps its inode number from being used again.
	file   fs.FileInfo
	ctx    context.Context
	cancel context.CancelFunc
}

func (k *kubeletConn) close() {
	k.cancel()
	_ = k.client.Close()
}

// followKubelet keeps a connection to the kubelet, and our sockets in its directory, until ctx ends.
func (s *Server) followKubelet(ctx context.Context) {
	changed := async.NewSignal()
	watcher, stopWatching := s.watchDir(ctx, changed)
	// Closing inotify takes milliseconds, so it comes before the streams end, outside a handover's gap.
	defer stopWatching()
	// The socket exists a moment before it accepts, and no event tells when it does.
	retry := async.Backoff{Min: time.Millisecond, Max: s.timing.poll}
	var swept time.Time
	for first := true; ; first = false {
		watcher.Set(s.dir) // Each time, since a moved ancestor or a new mount sends no event.
		if s.kubelet != nil {
			s.checkKubelet(&swept)
		}
		if s.kubelet == nil {
			s.connect(ctx, first)
		}

		if s.kubelet != nil {
			select {
			case <-ctx.Done():
				return
			case <-changed:
				retry.Reset()
				continue
			case <-time.After(s.timing.backstop):
				continue
			case <-s.kubelet.ctx.Done():
				s.dropKubelet()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			retry.Reset()
		case <-time.After(retry.Next()):
		}
	}
}

func (s *Server) dropKubelet() {
	s.kubelet.close()
	s.setKubelet(nil, fmt.Errorf("the kubelet has left the device plugin directory %s", s.dir))
}

// checkKubelet drops a connection whose kubelet has gone, and ends the sessions whose sockets have.
func (s *Server) checkKubelet(swept *time.Time) {
	file, err := os.Stat(filepath.Join(s.dir, kubeletSocket))
	switch {
	case s.kubelet.ctx.Err() != nil, err == nil && !os.SameFile(file, s.kubelet.file):
		s.dropKubelet()
	case err == nil:
		s.sweep(swept)
	default:
		// The kubelet still runs, though its socket is gone. The streams work, and new ones could not be opened.
	}
}

// sweep looks for our sockets, unless the directory is as it was at the time in swept.
func (s *Server) sweep(swept *time.Time) {
	dir, err := os.Stat(s.dir)
	if err != nil || dir.ModTime().Equal(*swept) {
		return
	}
	// File times are coarse: a recent one may yet stand for another change.
	if time.Since(dir.ModTime()).Abs() > time.Second {
		*swept = dir.ModTime()
	}
	s.mu.Lock()
	names := slices.Collect(maps.Keys(s.sockets))
	s.mu.Unlock()
	for _, name := range names {
		s.checkSocket(name)
	}
}

// checkSocket ends the session whose socket has this name, if the file is gone and the kubelet is not.
func (s *Server) checkSocket(name string) {
	s.mu.Lock()
	session := s.sockets[name]
	s.mu.Unlock()
	if session == nil {
		return
	}
	if _, err := os.Lstat(filepath.Join(s.dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	if _, err := os.Stat(filepath.Join(s.dir, kubeletSocket)); err == nil {
		session.end(nil)
	}
}

func (s *Server) connect(ctx context.Context, first bool) {
	conn, err := s.openKubeletConn(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return
		}
		err = fmt.Errorf("no kubelet answers in the device plugin directory %s: %w", s.dir, err)
		if !sameError(err, s.kubeletErr) {
			s.log.Warn("Waiting for the kubelet", "error", err)
			s.setKubelet(nil, err)
		}
		return
	}
	if !first && s.options.OnKubeletRestart != nil {
		s.safely("", s.options.OnKubeletRestart)
	}
	s.setKubelet(conn, nil)
	s.log.Info("Connected to the kubelet", "dir", s.dir)
}

// setKubelet queues all resources in one step when a connection ends, so that the held ones register first on the next.
func (s *Server) setKubelet(conn *kubeletConn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kubelet != nil {
		for _, r := range s.resources {
			r.retry.Reset()
			s.requeue(r)
		}
		clear(s.failures)
	}
	s.kubelet, s.kubeletErr = conn, err
	s.dispatch()
	s.statusChanged.Raise()
}

func (s *Server) openKubeletConn(ctx context.Context) (*kubeletConn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timing.handshake)
	defer cancel()
	path := filepath.Join(s.dir, kubeletSocket)
	file, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	raw, err := dialKubelet(ctx, s.dir)
	if err != nil {
		return nil, err
	}

	k := &kubeletConn{file: file}
	k.ctx, k.cancel = context.WithCancel(s.halted)
	// gRPC gets this connection only: another might reach another kubelet.
	only := make(chan net.Conn, 1)
	only <- &watchedConn{Conn: raw, onClose: k.cancel}
	close(only)
	k.client, err = newKubeletClient(func(context.Context) (net.Conn, error) {
		if conn, ok := <-only; ok {
			return conn, nil
		}
		return nil, errors.New("the kubelet has hung up")
	})
	if err == nil {
		err = k.handshake(ctx, path)
		if err != nil {
			k.close()
		}
	}
	if err != nil {
		k.cancel()
		_ = raw.Close()
		return nil, err
	}
	return k, nil
}

func (k *kubeletConn) handshake(ctx context.Context, path string) error {
	k.client.Connect()
	for state := k.client.GetState(); state != connectivity.Ready; state = k.client.GetState() {
		if state == connectivity.TransientFailure || k.ctx.Err() != nil {
			return errors.New(kubeletSocket + " hangs up")
		}
		if !k.client.WaitForStateChange(ctx, state) {
			return errors.New(kubeletSocket + " is silent")
		}
	}
	if file, err := os.Stat(path); err != nil || !os.SameFile(file, k.file) {
		return errors.New(kubeletSocket + " is being replaced")
	}
	return nil
}
