package convert

import (
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/kubectl/validate"
)

// maxDevices bounds the work, and is far above what one plugin serves.
const maxDevices = 1_000

// Input gathers the plugin's settings. The zero value is ready for use.
type Input struct {
	report
	flags      plugin
	files      []plugin
	workloads  []object
	configMaps []object
}

// plugin is the settings of one running generic-device-plugin.
type plugin struct {
	devices      []device
	domain       string
	nodeSelector map[string]string
}

// object is as much of any Kubernetes object as can hold settings.
type object struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
	Spec     struct {
		Pod      podSpec `yaml:",inline"`
		Template struct{ Spec *podSpec }
	}
	Data map[string]yaml.Node

	at origin
}

// AddDevice takes the value of one --device flag.
func (in *Input) AddDevice(name, value string) {
	in.flags.devices = append(in.flags.devices, in.readDevice(origin{file: name}, value)...)
}

func (r *report) readDevice(from origin, value string) []device {
	if !strings.Contains(value, ":") {
		r.fail(from, `--device must be JSON or YAML, as in {"name": "fuse", "groups": [{"paths": [{"path": "/dev/fuse"}]}]}`)
		return nil
	}
	d, ok := decode[device](r, from, value)
	if !ok {
		return nil
	}
	d.from = from
	return []device{d}
}

func (r *report) readConfig(from origin, source string) (p plugin) {
	file, ok := decode[configFile](r, from, source)
	if !ok {
		return p
	}
	if len(file.Devices) > 0 && len(file.Device) > 0 {
		r.fail(from, "the file has both devices and device, which mean the same; keep one")
	}
	r.checkPluginDirectory(from.at(file.PluginDirectory.Position), file.PluginDirectory.Value)
	for _, d := range slices.Concat(file.Devices, file.Device) {
		d.from = from
		p.devices = append(p.devices, d)
	}
	p.domain = strings.TrimSpace(file.Domain.Value)
	return p
}

// SetPluginDirectory takes the value of --plugin-directory.
func (in *Input) SetPluginDirectory(directory string) {
	in.checkPluginDirectory(origin{file: "--plugin-directory"}, directory)
}

func (r *report) checkPluginDirectory(at origin, directory string) {
	if directory != "" && strings.TrimSuffix(directory, "/") != "/var/lib/kubelet/device-plugins" {
		r.warn(at, "the plugin directory %s is no part of a Configuration; give the agent the same kubelet directory", directory)
	}
}

// AddFile takes a config file, or manifests among which are the plugin's DaemonSet or its ConfigMap.
func (in *Input) AddFile(name string, source io.Reader) {
	file := origin{file: name, ownLines: true}
	content, err := validate.Load(source)
	if err != nil {
		in.fail(file, "%v", err)
		return
	}
	if !strings.Contains(content, "apiVersion") {
		in.files = append(in.files, in.readConfig(file, content))
		return
	}
	// validate explains bad YAML, and has the limits on depth and aliases.
	if found := validate.Read(name, strings.NewReader(content)).Problems; found.Errors() > 0 {
		in.problems = append(in.problems, found...)
		return
	}
	for root, fault := range yamlnode.Documents(content) {
		if fault == nil {
			if err := in.addObject(name, root, true); err != nil {
				fault = yamlnode.FromLibrary(err)
			}
		}
		if fault != nil {
			in.fail(file.at(fault.Position), "not a valid manifest: %s", fault.Message)
			return
		}
	}
}

func (in *Input) addObject(file string, node *yaml.Node, mayBeList bool) error {
	var head struct {
		Kind  string
		Items []yaml.Node
	}
	if err := node.Decode(&head); err != nil || yamlnode.IsNull(node) {
		return err
	}
	o := object{at: origin{file: file, line: node.Line}}
	switch head.Kind {
	case "":
		in.fail(o.at, "this has no kind; give a config file on its own, apart from manifests")
	case "ConfigMap":
		err := node.Decode(&o)
		in.configMaps = append(in.configMaps, o)
		return err
	case "DaemonSet", "Deployment", "Pod":
		err := node.Decode(&o)
		in.workloads = append(in.workloads, o)
		return err
	}
	for i := 0; mayBeList && i < len(head.Items); i++ {
		if err := in.addObject(file, &head.Items[i], false); err != nil {
			return err
		}
	}
	return nil
}

// plugins puts the pieces together. ConfigMaps count by themselves only if no workload runs the plugin.
func (in *Input) plugins() (all []plugin) {
	for _, workload := range in.workloads {
		all = append(all, in.readWorkload(workload)...)
	}
	if len(all) == 0 {
		for _, configMap := range in.configMaps {
			for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
				if value := configMap.Data[key]; strings.Contains(value.Value, "device") && strings.Contains(value.Value, "groups") {
					all = append(all, in.readConfig(within(configMap.at.file, &value), value.Value))
				}
			}
		}
	}
	if len(in.files) == 1 {
		in.flags.domain = in.files[0].domain
	}
	return slices.DeleteFunc(slices.Concat(all, in.files, []plugin{in.flags}), func(p plugin) bool { return len(p.devices) == 0 })
}
