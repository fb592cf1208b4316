package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// LinkDir is the directory of the stable links: <namespace>/<instance>/<link>.
type LinkDir string

// Set makes a device's links exactly those given. A link that is retargeted never goes missing.
func (l LinkDir) Set(links inventory.Links) error {
	namespace := filepath.Join(string(l), links.Instance.Namespace)
	dir := filepath.Join(namespace, links.Instance.Name)
	if !filepath.IsLocal(links.Instance.Namespace) || !filepath.IsLocal(links.Instance.Name) {
		return fmt.Errorf("%q is no Instance's name", links.Instance)
	}
	if len(links.Targets) == 0 {
		if _, err := os.Lstat(dir); err != nil {
			return nil //nolint:nilerr // What cannot be reached leads nowhere.
		}
		err := os.RemoveAll(dir)
		_ = os.Remove(namespace) // Succeeds only if it is empty.
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	existing, err := os.ReadDir(dir)
	faults := []error{err}
	linked := map[string]bool{}
	for _, entry := range existing {
		_, wanted := links.Targets[entry.Name()]
		// A runtime makes a directory where a mount's link was missing.
		if entry.IsDir() || !wanted && !links.Provisional {
			faults = append(faults, os.RemoveAll(filepath.Join(dir, entry.Name())))
		} else {
			linked[entry.Name()] = true
		}
	}
	for name, target := range links.Targets {
		switch {
		case links.Provisional && linked[name]:
		case target == inventory.Blocked && links.Dangle:
			faults = append(faults, point(filepath.Join(dir, name), filepath.Join(dir, "the-device-is-away")))
		case target == inventory.Blocked: // A link to itself is an error for every runtime.
			faults = append(faults, point(filepath.Join(dir, name), filepath.Join(dir, name)))
		case target == inventory.Empty:
			faults = append(faults, os.MkdirAll(l.Empty(), 0o700), point(filepath.Join(dir, name), l.Empty()))
		default:
			faults = append(faults, point(filepath.Join(dir, name), target))
		}
	}
	return errors.Join(faults...)
}

// Empty is a directory that stays empty. No namespace has a dot.
func (l LinkDir) Empty() string { return filepath.Join(string(l), ".empty") }

// Markers is the directory of the links that show which CDI specs were applied.
func (l LinkDir) Markers() string { return filepath.Join(string(l), ".cdi") }

func point(link, target string) error {
	if present, err := os.Readlink(link); err == nil && present == target {
		return nil
	}
	draft := link + ".new"
	err := os.Symlink(target, draft)
	if err == nil {
		err = os.Rename(draft, link)
	}
	if err != nil {
		_ = os.Remove(link) // No link is better than one to somebody else's device.
	}
	return err
}

// Restrict closes the directory to all but its owner. The kubelet creates it open.
func (l LinkDir) Restrict() error {
	if err := os.Chmod(string(l), 0o700); !errors.Is(err, fs.ErrNotExist) { //nolint:gosec // It is a directory.
		return err
	}
	return nil
}

// Instances lists the devices that have links.
func (l LinkDir) Instances() []api.Key {
	var keys []api.Key
	namespaces, _ := os.ReadDir(string(l)) // Set reports a directory that cannot be used.
	for _, namespace := range namespaces {
		instances, _ := os.ReadDir(filepath.Join(string(l), namespace.Name()))
		for _, instance := range instances {
			names, _ := hostfs.Names(filepath.Join(string(l), namespace.Name(), instance.Name()))
			if slices.ContainsFunc(names, isLink) {
				keys = append(keys, api.Key{Namespace: namespace.Name(), Name: instance.Name()})
			}
		}
	}
	return keys
}

func isLink(name string) bool {
	return strings.HasPrefix(name, inventory.FileLinkPrefix) || strings.HasPrefix(name, inventory.MountLinkPrefix)
}
