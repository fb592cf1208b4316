//go:build linux

// Package cgroup finds a container's cgroup, and changes which exact device numbers it may open.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

const (
	// IDLength is that of a container's ID, in hexadecimal digits.
	IDLength = 64
	// maxDepth is far more than a kubelet needs, even inside another cluster's container.
	maxDepth = 16
	// crunLeaf is the child of a systemd scope into which crun puts the processes.
	crunLeaf = "container"
)

// ErrNoContainer means that the container has ended, or runs in a sandbox that has no cgroup of its own.
var ErrNoContainer = errors.New("the container has no cgroup with a process in it")

// Rule gives the whole access to one number: some of the letters in "rwm", or none.
type Rule struct {
	Number order.Number
	Access string
}

// Group is one container's cgroup.
type Group struct {
	dirs    []string
	unified bool
}

// Find looks for a container's cgroup below the host's /sys/fs/cgroup.
func Find(root, id string) (*Group, error) {
	if !IsID(id) {
		return nil, fmt.Errorf("%q is no container's ID", id)
	}
	var system unix.Statfs_t
	if err := unix.Statfs(root, &system); err != nil {
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	group := &Group{unified: system.Type == unix.CGROUP2_SUPER_MAGIC}
	if !group.unified {
		root = filepath.Join(root, "devices")
	}
	found, err := search(root, id, maxDepth)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, ErrNoContainer
	case len(found) > 1:
		return nil, fmt.Errorf("both %s and %s are named after the container", found[0], found[1])
	}
	group.dirs = found
	if _, err := os.Stat(filepath.Join(found[0], crunLeaf)); err == nil {
		group.dirs = append(group.dirs, filepath.Join(found[0], crunLeaf))
	}
	return group, nil
}

// IsID reports whether text has the form of a container's ID.
func IsID(text string) bool {
	return len(text) == IDLength && strings.Trim(text, "0123456789abcdef") == ""
}

// idIn returns the ID in a name such as <id>, crio-<id> or cri-containerd-<id>.scope, or "".
func idIn(name string) string {
	name = strings.TrimSuffix(name, ".scope")
	if id := name[max(0, len(name)-IDLength):]; IsID(id) {
		return id
	}
	return ""
}

// search enters no cgroup in which a container or another user could have chosen the names.
func search(dir, id string, depth int) (found []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		child, owner := filepath.Join(dir, entry.Name()), idIn(entry.Name())
		if owner == id && !strings.Contains(entry.Name(), "conmon") { // That is CRI-O's monitor of the container.
			found = append(found, child)
		}
		if owner != "" || depth == 0 || !isOurs(entry) {
			continue
		}
		below, err := search(child, id, depth-1)
		if err != nil && !isGone(err) {
			return nil, err
		}
		found = append(found, below...)
	}
	return found, nil
}

func isOurs(entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && hostfs.IsOurs(info)
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

// Processes returns the IDs of the container's processes.
func (g *Group) Processes() (pids []int, err error) {
	for _, dir := range g.dirs {
		list, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		if err != nil && !isGone(err) {
			return nil, err
		}
		for field := range strings.FieldsSeq(string(list)) {
			if pid, _ := strconv.Atoi(field); pid > 0 { // It is 0 for a process outside our PID namespace.
				pids = append(pids, pid)
			}
		}
	}
	if len(pids) == 0 {
		return nil, ErrNoContainer
	}
	return pids, nil
}

// Set makes the rules hold, and leaves those for all other numbers as they are. It changes nothing if they hold
// already, or if the container may open every device, as a privileged one may.
func (g *Group) Set(rules []Rule) (changed bool, err error) {
	set := setList
	if g.unified {
		set = setPrograms
	}
	for _, dir := range g.dirs {
		changedHere, err := set(dir, rules)
		changed = changed || changedHere
		if _, missing := os.Stat(dir); err != nil && isGone(missing) {
			return changed, ErrNoContainer
		}
		if err != nil {
			return changed, fmt.Errorf("changing the device rules of the container's cgroup: %w", err)
		}
	}
	return changed, nil
}
