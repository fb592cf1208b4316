//go:build linux

// Package rootfs makes and removes device files in a running container, whose file system it takes to be hostile.
package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
)

// tick is the unit of times in /proc, on every architecture that Petiole is built for.
const tick = 10 * time.Millisecond

// Process is a container's first process. It holds the process's directory in /proc, so a reused PID cannot mislead it.
type Process struct {
	dir     *os.File
	Started order.Uptime
}

// First opens the oldest of the processes that list returns.
func First(list func() ([]int, error)) (*Process, error) {
	pids, err := list()
	if err != nil {
		return nil, err
	}
	var first *Process
	var firstPID int
	for _, pid := range pids {
		process, failure := open(pid)
		switch {
		case failure != nil:
			err = failure
		case first == nil || process.Started < first.Started:
			first.Close()
			first, firstPID = process, pid
		default:
			process.Close()
		}
	}
	if first == nil {
		return nil, fmt.Errorf("no process of the container can be read: %w", err)
	}
	// Had the PID been reused before it was opened, the list would no longer have it.
	pids, err = list()
	if err == nil && !slices.Contains(pids, firstPID) {
		err = errors.New("the container's first process has just ended")
	}
	if err != nil {
		first.Close()
		return nil, err
	}
	return first, nil
}

func open(pid int) (*Process, error) {
	dir, err := os.Open("/proc/" + strconv.Itoa(pid))
	if err != nil {
		return nil, err
	}
	process := &Process{dir: dir}
	stat, err := process.read("stat")
	if err == nil {
		process.Started, err = startOf(stat)
	}
	if err != nil {
		process.Close()
		return nil, err
	}
	return process, nil
}

// startOf reads /proc/PID/stat. Its second field is a name in brackets, which the process can choose.
func startOf(stat string) (order.Uptime, error) {
	const startField = 22 - 3
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return 0, errors.New("a process's stat has no start time")
	}
	ticks, err := strconv.ParseInt(fields[startField], 10, 64)
	return order.Uptime(time.Duration(ticks) * tick), err
}

// Close may be called on nil.
func (p *Process) Close() {
	if p != nil {
		_ = p.dir.Close()
	}
}

// Ended reports whether the process is gone, and so its container.
func (p *Process) Ended() bool {
	var stat unix.Stat_t
	err := unix.Fstatat(int(p.dir.Fd()), "stat", &stat, 0)
	return errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT)
}

// read takes as much of a file as a container with some thousand mounts has.
func (p *Process) read(name string) (string, error) {
	const maxBytes = 1 << 20
	fd, err := unix.Openat(int(p.dir.Fd()), name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", os.NewSyscallError("opening the process's "+name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxBytes))
	return string(content), err
}

// User returns a device file's owner that suits the process.
func (p *Process) User() order.Owner {
	var stat unix.Stat_t
	_ = unix.Fstat(int(p.dir.Fd()), &stat) // Root is the safe answer.
	return order.Owner{UID: stat.Uid, GID: stat.Gid, Mode: 0o660}
}
