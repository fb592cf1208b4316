package uevent

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	kernelGroup = 1
	// The kernel charges only for what is queued. It caps the request at net.core.rmem_max.
	receiveBufferBytes = 4 << 20
	maxMessageBytes    = 8 << 10
)

// Socket is a subscription to kernel uevents. Run must be called, and releases it.
type Socket struct{ file *os.File }

// Open subscribes. It needs no privilege.
func Open() (*Socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, os.NewSyscallError("netlink socket", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBufferBytes) // A small buffer only costs scans.
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelGroup}); err != nil {
		return nil, errors.Join(os.NewSyscallError("netlink bind", err), unix.Close(fd))
	}
	return &Socket{file: os.NewFile(uintptr(fd), "uevents")}, nil
}

// Run calls heard for each event, and lost when the kernel has dropped some, until ctx ends.
func (s *Socket) Run(ctx context.Context, heard func(Event), lost func()) error {
	closeFile := func() { _ = s.file.Close() }
	defer closeFile()
	defer context.AfterFunc(ctx, closeFile)()
	raw, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	buffer := make([]byte, maxMessageBytes)
	for {
		var n int
		var from unix.Sockaddr
		waitErr := raw.Read(func(fd uintptr) bool {
			n, from, err = unix.Recvfrom(int(fd), buffer, 0)
			return !errors.Is(err, unix.EAGAIN)
		})
		sender, _ := from.(*unix.SockaddrNetlink)
		switch {
		case ctx.Err() != nil:
			return nil
		case waitErr != nil:
			return waitErr
		case errors.Is(err, unix.ENOBUFS):
			lost()
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return os.NewSyscallError("netlink receive", err)
		case sender != nil && sender.Pid == 0: // Only the kernel has port 0.
			if event, ok := Parse(buffer[:n]); ok {
				heard(event)
			}
		}
	}
}

// Describes reports whether the kernel's events are about the tree at dir: whether it is a real sysfs.
func Describes(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.SYSFS_MAGIC
}
