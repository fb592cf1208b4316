package external

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

// secureDir closes the directory to all but its owner, since a handler can have any host path mounted in a pod.
func secureDir(dir string) error {
	if extra := len(filepath.Join(dir, protocol.RegistrationSocket)) - protocol.MaxSocketPath; extra > 0 {
		return fmt.Errorf("the path %s is %d bytes too long to hold a socket", dir, extra)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	mode, err := checkOwner(dir)
	if err != nil || mode.Perm() == 0o700 {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// checkDir refuses a directory in which somebody else could have put a socket.
func checkDir(dir string) error {
	mode, err := checkOwner(dir)
	if err == nil && mode&0o022 != 0 {
		return fmt.Errorf("other users may write to %s", dir)
	}
	return err
}

func checkOwner(dir string) (fs.FileMode, error) {
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return 0, err
	case info.Mode()&fs.ModeSticky != 0:
		return 0, fmt.Errorf("%s is a directory that users share; handlers need one of their own", dir)
	case !hostfs.IsOurs(info):
		return 0, fmt.Errorf("%s belongs to another user; it must belong to user %d", dir, os.Geteuid())
	}
	return info.Mode(), nil
}
