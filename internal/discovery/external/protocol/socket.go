package protocol

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
)

const (
	// MaxSocketPath is what Linux's sockaddr_un holds.
	MaxSocketPath = 107

	socketBackstop = 30 * time.Second
	socketRetry    = time.Second
	socketPace     = 20 * time.Millisecond
)

// Socket keeps a server on a Unix socket, and creates the socket again if its file is removed.
type Socket struct {
	Path   string
	Server *grpc.Server
	// Prepare makes the directory fit for use, before each check of the socket.
	Prepare func() error
	// OnCheck gets the outcome of each check.
	OnCheck func(error)

	listener *net.UnixListener
	file     fs.FileInfo
	broken   chan struct{}
}

// Serve returns when ctx has ended, and stops the server.
func (s *Socket) Serve(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	defer s.Server.Stop()
	defer s.release()
	changed := async.NewSignal()
	watcher := dirwatch.New(dirwatch.Options{Changed: func(string, string) { changed.Raise() }})
	running.Go(func() { _ = async.Guard(func() error { return watcher.Run(ctx) }) }) // If it fails, the timer still checks.
	for delay := time.Duration(0); async.Sleep(ctx, delay, changed); async.Sleep(ctx, socketPace, nil) {
		watcher.Set(filepath.Dir(s.Path))
		err := async.Guard(func() error { return s.check(ctx, &running, changed) })
		delay = socketBackstop
		if err != nil {
			delay = socketRetry
		}
		s.OnCheck(err)
	}
}

// check listens again if the socket's file is gone or replaced, or the listener has failed.
func (s *Socket) check(ctx context.Context, running *sync.WaitGroup, changed async.Signal) error {
	if err := s.Prepare(); err != nil {
		s.release()
		return err
	}
	select {
	case <-s.broken:
	default:
		if s.intact() {
			return nil
		}
	}
	s.release()
	if err := removeStale(ctx, s.Path); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.Path})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // By then the path may belong to the next process.
	broken := make(chan struct{})
	s.listener, s.broken = listener, broken
	s.file, err = os.Lstat(s.Path)
	running.Go(func() {
		defer changed.Raise()
		defer close(broken)
		_ = async.Guard(func() error { return s.Server.Serve(listener) }) // The next check listens again.
	})
	return err
}

func (s *Socket) intact() bool {
	file, err := os.Lstat(s.Path)
	return err == nil && s.file != nil && os.SameFile(file, s.file)
}

func (s *Socket) release() {
	if s.intact() {
		_ = os.Remove(s.Path) // If this fails, the next listener removes it as stale.
	}
	if s.listener != nil {
		_ = s.listener.Close()
	}
	s.listener, s.file, s.broken = nil, nil, nil
}

func removeStale(ctx context.Context, path string) error {
	file, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if file.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s is in the way: it is not a socket", path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		return errors.Join(fmt.Errorf("another program is serving %s", path), conn.Close())
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}
