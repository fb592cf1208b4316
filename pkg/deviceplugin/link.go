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

// link is the one connection to one run of the kubelet. Its sessions end with it.
type link struct {
	client *grpc.ClientConn
	// file is kubelet.sock. The connection keeps its inode number from being used again.
	file   fs.FileInfo
	ctx    context.Context
	cancel context.CancelFunc
}

func (l *link) close() {
	l.cancel()
	_ = l.client.Close()
}

// followKubelet keeps a link to the kubelet, and our sockets in its directory, until ctx ends.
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
		if s.link != nil {
			s.checkLink(&swept)
		}
		if s.link == nil {
			s.connect(ctx, first)
		}

		if s.link != nil {
			select {
			case <-ctx.Done():
				return
			case <-changed:
				retry.Reset()
				continue
			case <-time.After(s.timing.backstop):
				continue
			case <-s.link.ctx.Done():
				s.dropLink()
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

func (s *Server) dropLink() {
	s.link.close()
	s.setLink(nil, fmt.Errorf("the kubelet has left the device plugin directory %s", s.dir))
}

// checkLink drops a link whose kubelet has gone, and ends the sessions whose sockets have.
func (s *Server) checkLink(swept *time.Time) {
	file, err := os.Stat(filepath.Join(s.dir, kubeletSocket))
	switch {
	case s.link.ctx.Err() != nil, err == nil && !os.SameFile(file, s.link.file):
		s.dropLink()
	case err == nil:
		s.sweep(swept)
	default:
		// The kubelet lives without its socket. The streams work, and no better ones are to be had.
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
	link, err := s.dialLink(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return
		}
		err = fmt.Errorf("no kubelet answers in the device plugin directory %s: %w", s.dir, err)
		if !sameError(err, s.linkErr) {
			s.log.Warn("Waiting for the kubelet", "error", err)
			s.setLink(nil, err)
		}
		return
	}
	if !first && s.options.OnKubeletRestart != nil {
		s.safely("", s.options.OnKubeletRestart)
	}
	s.setLink(link, nil)
	s.log.Info("Connected to the kubelet", "dir", s.dir)
}

// setLink queues all resources in one step when a link goes, so that the held ones lead with the next.
func (s *Server) setLink(link *link, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link != nil {
		for _, r := range s.resources {
			r.retry.Reset()
			s.requeue(r)
		}
		clear(s.failures)
	}
	s.link, s.linkErr = link, err
	s.dispatch()
	s.statusChanged.Raise()
}

func (s *Server) dialLink(ctx context.Context) (*link, error) {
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

	l := &link{file: file}
	l.ctx, l.cancel = context.WithCancel(s.halted)
	// gRPC gets this connection only: another might reach another kubelet.
	only := make(chan net.Conn, 1)
	only <- &watchedConn{Conn: raw, onClose: l.cancel}
	close(only)
	l.client, err = newKubeletClient(func(context.Context) (net.Conn, error) {
		if conn, ok := <-only; ok {
			return conn, nil
		}
		return nil, errors.New("the kubelet has hung up")
	})
	if err == nil {
		if err = l.handshake(ctx, path); err != nil {
			l.close()
		}
	}
	if err != nil {
		l.cancel()
		_ = raw.Close()
		return nil, err
	}
	return l, nil
}

func (l *link) handshake(ctx context.Context, path string) error {
	l.client.Connect()
	for state := l.client.GetState(); state != connectivity.Ready; state = l.client.GetState() {
		if state == connectivity.TransientFailure || l.ctx.Err() != nil {
			return errors.New(kubeletSocket + " hangs up")
		}
		if !l.client.WaitForStateChange(ctx, state) {
			return errors.New(kubeletSocket + " is silent")
		}
	}
	if file, err := os.Stat(path); err != nil || !os.SameFile(file, l.file) {
		return errors.New(kubeletSocket + " is being replaced")
	}
	return nil
}
