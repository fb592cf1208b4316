//go:build !linux

package dirwatch

import "errors"

// inotify is never opened here, so the Watcher polls.
type inotify struct{}

func openInotify(bool) (*inotify, error)   { return nil, errors.ErrUnsupported }
func (*inotify) add(string) (int32, error) { return 0, errors.ErrUnsupported }
func (*inotify) read() ([]event, error)    { return nil, errors.ErrUnsupported }
func (*inotify) remove(int32)              {}
func (*inotify) close()                    {}
