package convert

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/pkg/api"
)

// program is a device plugin whose settings can be converted.
type program string

const (
	generic program = "generic-device-plugin"
	smarter program = "smarter-device-manager"
)

// plugin is the settings of one running device plugin.
type plugin struct {
	program      program
	devices      []device
	domain       string
	nodeSelector map[string]string
}

// programOf knows a config file by its structure, and is empty for anything else.
func programOf(file *tree) program {
	listHas := func(list *tree, wanted string) bool {
		return list != nil && slices.ContainsFunc(list.items, func(item *tree) bool {
			return slices.ContainsFunc(item.keys(), func(key string) bool { return strings.EqualFold(key, wanted) })
		})
	}
	switch {
	case listHas(file, "devicematch"):
		return smarter
	case slices.ContainsFunc(file.keys(), func(key string) bool { return isDevicesKey(key) && listHas(file.get(key), "groups") }):
		return generic
	}
	return ""
}

func isDevicesKey(key string) bool {
	return strings.EqualFold(key, "devices") || strings.EqualFold(key, "device")
}

// configIn returns the config file that a string holds, if it holds one.
func (in *Input) configIn(value *tree) *tree {
	if value == nil || value.node.Kind != yaml.ScalarNode || len(value.node.Value) > api.MaxDetailsBytes || !strings.Contains(value.node.Value, ":") {
		return nil
	}
	var unread report
	if file := unread.parse(value.inside(), value.node.Value); programOf(file) != "" {
		return file
	}
	if configStart.MatchString(value.node.Value) && !in.suspects.Full() {
		in.suspects = append(in.suspects, unread.problems...)
	}
	return nil
}

// configStart matches a first key of either plugin's config file, for text that is too broken to have a structure.
var configStart = regexp.MustCompile(`^(\s*(#.*|---)\n)*\s*(devices?|domain|- devicematch):`)

func (r *report) readDevice(from origin, value string) []device {
	if !strings.Contains(value, ":") {
		r.fail(from, `--device must be JSON or YAML, as in {"name": "fuse", "groups": [{"paths": [{"path": "/dev/fuse"}]}]}`)
		return nil
	}
	d, ok := decode[device](r, r.parse(from, value), asFlag)
	if !ok {
		return nil
	}
	d.from = from
	return []device{d}
}

func (in *Input) readFile(of program, file *tree) plugin {
	if of == smarter {
		return in.readSmarter(file)
	}
	return in.readConfig(file)
}

func (r *report) readConfig(source *tree) plugin {
	p := plugin{program: generic}
	file, ok := decode[configFile](r, source, asConfig)
	if !ok {
		return p
	}
	if len(file.Devices) > 0 && len(file.Device) > 0 {
		r.fail(source.at(), "the file has both devices and device, which mean the same; keep one")
	}
	r.checkPluginDirectory(source.from.at(file.PluginDirectory.Position), file.PluginDirectory.Value)
	for _, d := range slices.Concat(file.Devices, file.Device) {
		d.from = source.from
		p.devices = append(p.devices, d)
	}
	p.domain = strings.TrimSpace(file.Domain.Value)
	return p
}

func (r *report) checkPluginDirectory(at origin, directory string) {
	if directory != "" && strings.TrimSuffix(directory, "/") != "/var/lib/kubelet/device-plugins" {
		r.warn(at, "the plugin directory %s is no part of a Configuration; give the agent the same kubelet directory", directory)
	}
}

// readMicroShift takes the key genericDevicePlugin, merged from all of MicroShift's files.
func (r *report) readMicroShift(section *tree) plugin {
	p := plugin{program: generic, domain: "device.microshift.io"}
	if domain := section.text("domain"); domain != "" {
		p.domain = domain
	}
	if section.text("status") != "Enabled" {
		r.warn(section.at(), "genericDevicePlugin.status is not Enabled, so MicroShift does not offer these devices now")
	}
	list := section.get("devices")
	if list == nil {
		r.fail(section.at(), "genericDevicePlugin has no devices, so MicroShift's defaults apply; convert the output of microshift show-config")
	}
	devices, _ := decode[[]device](r, list, asMicroShift)
	for _, d := range devices {
		d.from = list.from
		p.devices = append(p.devices, d)
	}
	return p
}
