//go:build linux

package replug

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/replug/cgroup"
)

// container runs, or has run.
type container struct{ id, podUID, name string }

// listContainers reads the links that the kubelet makes to each container's log once it has started it. They
// say whose a container is under every runtime, with no API server, and no container can write there.
func listContainers(dir string) (containers []container, err error) {
	names, err := hostfs.Names(dir)
	if hostfs.Absent(err) {
		return nil, nil
	}
	for _, name := range names {
		target, _ := os.Readlink(filepath.Join(dir, name)) // What is gone, or no link, names no container.
		if c, ok := parseLink(name, target); ok {
			containers = append(containers, c)
		}
	}
	return containers, err
}

// parseLink reads <pod>_<namespace>_<container>-<id>.log, which leads to …/<namespace>_<pod>_<uid>/<container>/<n>.log.
// The kubelet cuts a name at 255 bytes, and then the ID is not whole.
func parseLink(name, target string) (c container, ok bool) {
	containerDir := path.Dir(target)
	pod := strings.Split(path.Base(path.Dir(containerDir)), "_")
	if len(pod) != 3 {
		return container{}, false
	}
	c = container{podUID: pod[2], name: path.Base(containerDir)}
	c.id, ok = strings.CutPrefix(strings.TrimSuffix(name, ".log"), pod[1]+"_"+pod[0]+"_"+c.name+"-")
	return c, ok && c.podUID != "" && cgroup.IsID(c.id)
}
