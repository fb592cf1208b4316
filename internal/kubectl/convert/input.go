package convert

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/kubectl/manifest"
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
	in.flags.devices = append(in.flags.devices, in.readDevice(origin{file: name}, clean(value))...)
}

func (r *report) readDevice(from origin, value string) []device {
	if !strings.Contains(value, ":") {
		r.fail(from, `--device must be JSON or YAML, as in {"name": "fuse", "groups": [{"paths": [{"path": "/dev/fuse"}]}]}`)
		return nil
	}
	d, ok := decode[device](r, from, value)
	d.from = from
	if !ok {
		return nil
	}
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
func (in *Input) SetPluginDirectory(folder string) {
	in.checkPluginDirectory(origin{file: "--plugin-directory"}, folder)
}

func (r *report) checkPluginDirectory(at origin, folder string) {
	if folder != "" && strings.TrimSuffix(folder, "/") != "/var/lib/kubelet/device-plugins" {
		r.warn(at, "the plugin directory %s is no part of a Configuration; give the agent the same kubelet folder", folder)
	}
}

func clean(source string) string {
	source = strings.TrimRight(strings.TrimPrefix(source, "\ufeff"), "\x00\x1a")
	// Files that were joined keep their marks.
	return strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n").Replace(source)
}

// AddFile takes a config file, or manifests among which are the plugin's DaemonSet or its ConfigMap.
func (in *Input) AddFile(name string, source io.Reader) {
	file := origin{file: name, ownLines: true}
	content, err := manifest.Load(source)
	if err != nil {
		in.fail(file, "%v", err)
		return
	}
	text := clean(string(content))
	if !strings.Contains(text, "apiVersion") {
		in.files = append(in.files, in.readConfig(file, text))
		return
	}
	// That reader explains bad YAML, and has the limits on depth and aliases.
	if found := (report{manifest.Read(name, strings.NewReader(text)).Findings}); found.failed() {
		in.findings = append(in.findings, found.findings...)
		return
	}
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		err = documents.Decode(&document)
		if err == nil && len(document.Content) > 0 {
			err = in.addObject(name, document.Content[0], true)
		}
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			place, message := split(err.Error())
			in.fail(file.at(place), "not a valid manifest: %s", message)
			return
		}
	}
}

func (in *Input) addObject(file string, node *yaml.Node, mayBeList bool) error {
	var head struct {
		Kind  string
		Items []yaml.Node
	}
	if err := node.Decode(&head); err != nil || node.ShortTag() == "!!null" {
		return err
	}
	o := object{at: origin{file: file, line: node.Line}}
	switch head.Kind {
	case "":
		in.fail(o.at, "this has no kind; give a config file on its own, apart from manifests")
	case "ConfigMap":
		defer func() { in.configMaps = append(in.configMaps, o) }()
		return node.Decode(&o)
	case "DaemonSet", "Deployment", "Pod":
		defer func() { in.workloads = append(in.workloads, o) }()
		return node.Decode(&o)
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
					all = append(all, in.readConfig(within(configMap.at.file, &value), clean(value.Value)))
				}
			}
		}
	}
	if len(in.files) == 1 {
		in.flags.domain = cmp.Or(in.flags.domain, in.files[0].domain)
	}
	return slices.DeleteFunc(slices.Concat(all, in.files, []plugin{in.flags}), func(p plugin) bool { return len(p.devices) == 0 })
}
