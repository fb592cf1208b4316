package convert

import (
	"path"
	"slices"
	"strings"
)

// workload is a DaemonSet, or any other with a pod's spec.
type workload struct {
	site
	pod *tree
}

func (w workload) runsPlugin() bool {
	return slices.ContainsFunc(w.pod.list("containers"), func(c *tree) bool { return container{c}.program() != "" })
}

func (in *Input) readWorkload(w workload) (plugins []plugin) {
	nodeSelector := in.nodeSelector(w.site, w.pod)
	for _, written := range w.pod.list("containers") {
		c := container{written}
		if of := c.program(); of != "" {
			p := in.readContainer(w.site, c, of, func(path string, _ bool) *tree { return in.mounted(w, c, path) })
			p.nodeSelector = nodeSelector
			plugins = append(plugins, p)
		}
	}
	return plugins
}

// mounted follows a path in the container to a key of a ConfigMap.
func (in *Input) mounted(w workload, c container, configPath string) *tree {
	for _, mount := range c.list("volumeMounts") {
		rest, below := strings.CutPrefix(path.Clean(configPath)+"/", path.Clean(mount.text("mountPath"))+"/")
		for _, volume := range w.pod.list("volumes") {
			if !below || volume.text("name") != mount.text("name") {
				continue
			}
			file := path.Join(mount.text("subPath"), rest)
			key := file
			for _, item := range volume.list("configMap", "items") {
				if item.text("path") == file {
					key = item.text("key")
				}
			}
			if value := in.configMap(w.namespace, volume.text("configMap", "name")).get(key); value != nil {
				return in.parse(value.inside(), value.text())
			}
		}
	}
	return nil
}
