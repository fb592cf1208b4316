package convert

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
)

const (
	programName       = "generic-device-plugin"
	defaultConfigPath = "/etc/" + programName + "/config.yaml"
)

var variableReference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

type podSpec struct {
	Containers   []container
	NodeSelector map[string]string `yaml:"nodeSelector"`
	NodeName     string            `yaml:"nodeName"`
	Affinity     struct {
		NodeAffinity map[string]yaml.Node `yaml:"nodeAffinity"`
	}
	Volumes []struct {
		Name      string
		ConfigMap struct {
			Name  string
			Items []struct{ Key, Path string }
		} `yaml:"configMap"`
	}
}

type container struct {
	Image         string
	Command, Args []yaml.Node
	Env           []struct {
		Name  string
		Value *string
	}
	VolumeMounts []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
		SubPath   string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
}

// flag is one of the plugin's own, with its value.
type flag struct {
	name, value string
	from        origin
}

// runsPlugin knows a renamed image by a --device that has groups.
func (c container) runsPlugin() bool {
	has := func(match func(string) bool) bool {
		return slices.ContainsFunc(slices.Concat(c.Command, c.Args), func(word yaml.Node) bool { return match(yamlnode.Resolve(&word).Value) })
	}
	return strings.Contains(c.Image, programName) || has(func(word string) bool { return path.Base(word) == programName }) ||
		has(func(word string) bool { return word == "--device" || strings.HasPrefix(word, "--device=") }) &&
			has(func(word string) bool { return strings.Contains(word, "groups") && strings.Contains(word, "name") })
}

// variable returns nil for one whose value is not in the manifest.
func (c container) variable(name string) (value *string, set bool) {
	for _, v := range c.Env {
		if v.Name == name {
			value, set = v.Value, true
		}
	}
	return value, set
}

// expand replaces $(NAME) as the kubelet does.
func (r *report) expand(c container, from origin, word string) string {
	return variableReference.ReplaceAllStringFunc(word, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		if value, _ := c.variable(reference[2 : len(reference)-1]); value != nil {
			return *value
		}
		r.fail(from, "the value of %s is not in the manifest; write it out", reference)
		return reference
	})
}

func (r *report) flagsOf(file string, c container) (flags []flag) {
	words := slices.Concat(c.Command, c.Args)
	for i := min(len(c.Command), 1); i < len(words); i++ {
		word := yamlnode.Resolve(&words[i])
		name, value, joined := strings.Cut(word.Value, "=")
		switch name {
		case "--device", "--domain", "--config", "--plugin-directory", "--listen", "--log-level":
		default: // Its value may be a secret.
			r.fail(within(file, word), "%q is not one of the plugin's flags; if a script starts it, pass its flags or its config file to convert", name)
			return nil
		}
		if !joined {
			i++
			if i == len(words) {
				r.fail(within(file, word), "%s has no value", name)
				return nil
			}
			word = yamlnode.Resolve(&words[i])
			value = word.Value
		}
		if from := within(file, word); name != "--listen" && name != "--log-level" {
			flags = append(flags, flag{name, r.expand(c, from, value), from})
		}
	}
	return flags
}

func (in *Input) readWorkload(o object) (plugins []plugin) {
	pod := cmp.Or(o.Spec.Template.Spec, &o.Spec.Pod)
	for _, c := range pod.Containers {
		if c.runsPlugin() {
			plugins = append(plugins, in.readContainer(o, pod, c))
		}
	}
	if len(plugins) > 0 && (len(pod.Affinity.NodeAffinity) > 0 || pod.NodeName != "") {
		in.warn(o.at, "the %s's node affinity or nodeName is not carried over, so more nodes may offer the devices; set spec.nodeSelector", o.Kind)
	}
	return plugins
}

// readContainer has the plugin's order of precedence: flags, then the environment, then the config file.
func (in *Input) readContainer(o object, pod *podSpec, c container) plugin {
	p, configPath, hasDevices := plugin{nodeSelector: pod.NodeSelector}, "", false
	domain, hasDomain := c.variable("DOMAIN")
	known := len(in.problems)
	for _, f := range in.flagsOf(o.at.file, c) {
		switch f.name {
		case "--device":
			p.devices, hasDevices = append(p.devices, in.readDevice(f.from, f.value)...), true
		case "--domain":
			domain, hasDomain = &f.value, true
		case "--config":
			configPath = f.value
		default:
			in.checkPluginDirectory(f.from, f.value)
		}
	}
	file, found := in.configOf(o, pod, c, cmp.Or(configPath, defaultConfigPath))
	if !found && len(in.files) == 1 && (configPath != "" || !hasDevices) {
		file, found, in.files = in.files[0], true, nil
	}
	switch {
	case !found && !hasDevices && len(in.problems) == known:
		in.fail(o.at, "%s %s has no --device, and its config file %s is not in the input; add the file or its ConfigMap with -f",
			o.Kind, o.Metadata.Name, cmp.Or(configPath, defaultConfigPath))
	case hasDevices && len(file.devices) > 0:
		in.warn(file.devices[0].from, "the config file's devices are left out, since the plugin uses its --device flags in their place")
	case !hasDevices:
		p.devices = file.devices
	}
	if !hasDomain {
		p.domain = file.domain
	} else if domain != nil {
		p.domain = *domain
	}
	return p
}

// configOf follows a path in the container to a key of a ConfigMap.
func (in *Input) configOf(o object, pod *podSpec, c container, configPath string) (plugin, bool) {
	for _, mount := range c.VolumeMounts {
		rest, below := strings.CutPrefix(path.Clean(configPath)+"/", path.Clean(mount.MountPath)+"/")
		for _, volume := range pod.Volumes {
			if !below || volume.Name != mount.Name {
				continue
			}
			file := path.Join(mount.SubPath, rest)
			key := file
			for _, item := range volume.ConfigMap.Items {
				if item.Path == file {
					key = item.Key
				}
			}
			for _, m := range in.configMaps {
				near := m.Metadata.Namespace == o.Metadata.Namespace || m.Metadata.Namespace == "" || o.Metadata.Namespace == ""
				if value, found := m.Data[key]; found && near && m.Metadata.Name == volume.ConfigMap.Name {
					return in.readConfig(within(m.at.file, yamlnode.Resolve(&value)), yamlnode.Resolve(&value).Value), true
				}
			}
		}
	}
	return plugin{}, false
}
