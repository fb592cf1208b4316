package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The lock files in the state directory.
const (
	// AgentLock is held by the one agent that serves the node.
	AgentLock = "agent.lock"
	// HandoverLock is held by an agent that is ready to take over from an early one.
	HandoverLock = "handover.lock"
)

// Lock is an advisory lock on a file. The kernel releases it when its process dies.
type Lock struct{ file *os.File }

// OpenLock opens a lock file, without taking it. One that exists works on a read-only disk too.
func OpenLock(dir, name string) (*Lock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, name)
	file, err := os.Open(path)
	if err != nil {
		file, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return &Lock{file}, nil
}

// TryTake takes the lock, unless another has it.
func (l *Lock) TryTake() (bool, error) { return l.try(unix.LOCK_EX) }

// Taken reports whether another has the lock.
func (l *Lock) Taken() (bool, error) {
	got, err := l.try(unix.LOCK_SH)
	if err != nil || !got {
		return err == nil, err
	}
	_, err = l.try(unix.LOCK_UN)
	return false, err
}

func (l *Lock) try(how int) (bool, error) {
	err := unix.Flock(int(l.file.Fd()), how|unix.LOCK_NB) //nolint:gosec // A descriptor fits an int.
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("locking %s: %w", l.file.Name(), err)
	}
	return true, nil
}

// Close releases the lock.
func (l *Lock) Close() { _ = l.file.Close() } // Nothing was written, so nothing can be lost.
