package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// LinkDir is the folder of the stable links: <namespace>/<instance>/<link>.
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
	for _, entry := range existing {
		if _, wanted := links.Targets[entry.Name()]; !wanted {
			faults = append(faults, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	for name, target := range links.Targets {
		faults = append(faults, point(filepath.Join(dir, name), target))
	}
	return errors.Join(faults...)
}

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

// Restrict closes the folder to all but its owner. The kubelet creates it open.
func (l LinkDir) Restrict() error {
	if err := os.Chmod(string(l), 0o700); !errors.Is(err, fs.ErrNotExist) { //nolint:gosec // It is a folder.
		return err
	}
	return nil
}

// Instances lists the devices that have links.
func (l LinkDir) Instances() []api.Key {
	var keys []api.Key
	namespaces, _ := os.ReadDir(string(l)) // Set reports a folder that cannot be used.
	for _, namespace := range namespaces {
		instances, _ := os.ReadDir(filepath.Join(string(l), namespace.Name()))
		for _, instance := range instances {
			if links, _ := filepath.Glob(filepath.Join(string(l), namespace.Name(), instance.Name(), inventory.LinkPrefix+"*")); len(links) > 0 {
				keys = append(keys, api.Key{Namespace: namespace.Name(), Name: instance.Name()})
			}
		}
	}
	return keys
}
