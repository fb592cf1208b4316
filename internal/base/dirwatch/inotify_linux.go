package dirwatch

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

type inotify struct {
	file   *os.File
	raw    syscall.RawConn
	mask   uint32
	buffer []byte
}

func openInotify(writes bool) (source, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	i := &inotify{
		file:   os.NewFile(uintptr(fd), "inotify"),
		mask:   unix.IN_ONLYDIR | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_MOVE_SELF,
		buffer: make([]byte, 8<<10),
	}
	if writes {
		i.mask |= unix.IN_CLOSE_WRITE
	}
	i.raw, err = i.file.SyscallConn()
	if err != nil {
		i.close()
		return nil, err
	}
	return i, nil
}

func (i *inotify) add(dir string) (watchID, error) {
	var watch int
	var err error
	if i.raw.Control(func(fd uintptr) { watch, err = unix.InotifyAddWatch(int(fd), dir, i.mask) }) != nil {
		return watchID{}, fs.ErrNotExist // Closed: there is nothing left to watch for, or to warn of.
	}
	return watchID{number: int32(watch)}, os.NewSyscallError("inotify_add_watch", err)
}

// remove fails only if the watch or the inotify instance is already gone.
func (i *inotify) remove(watch watchID) {
	_ = i.raw.Control(func(fd uintptr) { _, _ = unix.InotifyRmWatch(int(fd), uint32(watch.number)) })
}

func (i *inotify) close() { _ = i.file.Close() }

func (i *inotify) read() ([]event, error) {
	n, err := i.file.Read(i.buffer)
	var events []event
	for data := i.buffer[:n]; len(data) >= unix.SizeofInotifyEvent; {
		mask := binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(data[12:]))
		events = append(events, event{
			watch:    watchID{number: int32(binary.NativeEndian.Uint32(data))},
			name:     string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00")),
			overflow: mask&unix.IN_Q_OVERFLOW != 0,
			gone:     mask&(unix.IN_IGNORED|unix.IN_MOVE_SELF) != 0,
		})
		data = data[end:]
	}
	return events, err
}
