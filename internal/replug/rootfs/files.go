//go:build linux

package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
)

// draftName is that of a device file until it has its owner.
const draftName = ".petiole-new"

var errNotOwn = errors.New("it is a mount, or lies in a volume")

// Files is a container's file system. It looks up one name at a time, follows no link, opens nothing for reading
// or writing, and enters no mount but the container's own root and /dev.
type Files struct {
	root int
	own  []string
}

// Owner is who may open a device file.
type Owner struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Mode uint32 `json:"mode"`
}

// Entry is what a path holds. Its Number is unknown for anything but a device file.
type Entry struct {
	Number order.Number
	Owner  Owner
}

// Files takes the device number of the host's /dev. The caller closes the result.
func (p *Process) Files(hostDev uint64) (*Files, error) {
	root, err := unix.Openat(int(p.dir.Fd()), "root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("entering the container's file system: %w", err)
	}
	return &Files{root: root, own: ownMounts(root, hostDev)}, nil
}

// Close releases the container's root.
func (f *Files) Close() { _ = unix.Close(f.root) }

// step opens one name in a directory.
func (f *Files) step(dir int, name string, flags int) (int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := f.checkOwn(fd); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (f *Files) checkOwn(fd int) error {
	id, err := mountOf(fd)
	if err == nil && !slices.Contains(f.own, id) {
		return errNotOwn
	}
	return err
}

// in calls act with the directory that a clean, absolute path ends in, and the last name.
func (f *Files) in(file string, create bool, act func(dir int, name string) error) error {
	names := strings.Split(file, "/")[1:]
	// The root need not be an overlay for its /dev to be entered.
	if names[0] != "dev" || len(names) == 1 {
		if err := f.checkOwn(f.root); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	dir, walked := f.root, "/"
	for _, name := range names[:len(names)-1] {
		walked = path.Join(walked, name)
		if create && walked != "/dev" {
			_ = unix.Mkdirat(dir, name, 0o755) // If it is not there now, the next step says so.
		}
		next, err := f.step(dir, name, unix.O_DIRECTORY)
		if err != nil {
			return fmt.Errorf("%s: %w", walked, err)
		}
		defer unix.Close(next) //nolint:errcheck // Nothing was written through it.
		dir = next
	}
	if err := act(dir, names[len(names)-1]); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// inspect calls act with a descriptor of one name in a directory, and with what that is.
func (f *Files) inspect(dir int, name string, act func(fd int, entry Entry) error) error {
	fd, err := f.step(dir, name, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // Nothing was written through it.
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	entry := Entry{Owner: Owner{UID: stat.Uid, GID: stat.Gid, Mode: stat.Mode & 0o777}}
	if kind := map[uint32]string{unix.S_IFCHR: "c", unix.S_IFBLK: "b"}[stat.Mode&unix.S_IFMT]; kind != "" {
		entry.Number = order.Number{Kind: kind, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}
	}
	return act(fd, entry)
}

// Look returns nil if there is nothing at a path.
func (f *Files) Look(file string) (entry *Entry, err error) {
	err = f.in(file, false, func(dir int, name string) error {
		return f.inspect(dir, name, func(_ int, found Entry) error {
			entry = &found
			return nil
		})
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entry, err
}

// Put replaces whatever is at a path with a device file, in one step. The process's umask must be 0, since
// chmod would follow a link that the container has put in the file's place.
func (f *Files) Put(file string, entry Entry) error {
	kind := uint32(unix.S_IFCHR)
	if entry.Number.Kind == "b" {
		kind = unix.S_IFBLK
	}
	return f.in(file, true, func(dir int, name string) error {
		_ = unix.Unlinkat(dir, draftName, 0) // If one stays, mknod says so.
		if err := unix.Mknodat(dir, draftName, kind|entry.Owner.Mode&0o777, int(unix.Mkdev(entry.Number.Major, entry.Number.Minor))); err != nil {
			return err
		}
		err := f.giveDraft(dir, entry.Owner)
		if err == nil {
			err = unix.Renameat(dir, draftName, dir, name)
		}
		if err != nil {
			_ = unix.Unlinkat(dir, draftName, 0)
		}
		return err
	})
}

// giveDraft changes the owner through a descriptor, since the container may have put another file under that name.
func (f *Files) giveDraft(dir int, owner Owner) error {
	return f.inspect(dir, draftName, func(fd int, draft Entry) error {
		if !draft.Number.Known() {
			return errors.New("the container has replaced the new device file")
		}
		return unix.Fchownat(fd, "", int(owner.UID), int(owner.GID), unix.AT_EMPTY_PATH)
	})
}

// Remove unlinks a file.
func (f *Files) Remove(file string) error {
	return f.in(file, false, func(dir int, name string) error { return unix.Unlinkat(dir, name, 0) })
}
