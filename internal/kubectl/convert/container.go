package convert

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

var variableReference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// site is what runs a plugin: a workload, or a chart's release.
type site struct {
	title, namespace string
	at               origin
}

// container is a pod's, or its like in a chart's values.
type container struct{ *tree }

// flag is one of the plugin's own, with its value.
type flag struct {
	name, value string
	from        origin
}

func (c container) words() []*tree {
	return slices.Concat(c.list("command"), c.list("args"), c.list("extraArgs"))
}

// program is empty if the container runs neither plugin. It knows a renamed image by a --device that has groups.
func (c container) program() program {
	image, words := cmp.Or(c.text("image"), c.text("image", "repository")), c.words()
	for _, p := range []program{generic, smarter} {
		if strings.Contains(path.Base(image), string(p)) || slices.ContainsFunc(c.list("command"), func(word *tree) bool { return path.Base(word.text()) == string(p) }) {
			return p
		}
	}
	for i, word := range words {
		value, joined := strings.CutPrefix(word.text(), "--device=")
		if word.text() == "--device" && i+1 < len(words) {
			value, joined = words[i+1].text(), true
		}
		if joined && slices.ContainsFunc(new(report).parse(origin{}, value).keys(), func(key string) bool { return strings.EqualFold(key, "groups") }) {
			return generic
		}
	}
	return ""
}

// variable is not known if the container takes it from something that is not in the input. Charts
// write env as a mapping too.
func (in *Input) variable(s site, c container, name string) (value string, known bool) {
	known = true
	for _, source := range c.list("envFrom") {
		data := in.configMap(s.namespace, cmp.Or(source.text("configMapRef", "name"), source.text("configMap")))
		if key, prefixed := strings.CutPrefix(name, source.text("prefix")); prefixed && (data == nil || data.get(key) != nil) {
			value, known = data.text(key), data != nil
		}
	}
	for _, entry := range c.list("env") {
		if entry.text("name") != name {
			entry = entry.get(name)
		}
		switch reference := entry.get("valueFrom"); {
		case entry == nil:
		case reference != nil:
			found := in.configMap(s.namespace, reference.text("configMapKeyRef", "name")).get(reference.text("configMapKeyRef", "key"))
			value, known = found.text(), found != nil
		default:
			value, known = cmp.Or(entry.text(), entry.text("value")), true
		}
	}
	return value, known
}

// expand replaces $(NAME) as the kubelet does.
func (in *Input) expand(s site, c container, from origin, word string) string {
	return variableReference.ReplaceAllStringFunc(word, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		if value, _ := in.variable(s, c, reference[2:len(reference)-1]); value != "" {
			return value
		}
		in.fail(from, "the value of %s is not in the manifest; write it out", reference)
		return reference
	})
}

func (in *Input) flagsOf(s site, c container) (flags []flag) {
	words := c.words()
	for i := min(len(c.list("command")), 1); i < len(words); i++ {
		word := words[i]
		name, value, joined := strings.Cut(word.text(), "=")
		switch name {
		case "--device", "--domain", "--config", "--plugin-directory", "--listen", "--log-level":
		default: // Its value may be a secret.
			in.fail(word.at(), "%q is not one of the plugin's flags; if a script starts it, pass its flags or its config file to convert", name)
			return nil
		}
		if !joined {
			i++
			if i == len(words) {
				in.fail(word.at(), "%s has no value", name)
				return nil
			}
			word = words[i]
			value = word.text()
		}
		if name != "--listen" && name != "--log-level" {
			flags = append(flags, flag{name, in.expand(s, c, word.at(), value), word.inside()})
		}
	}
	return flags
}

// configFinder returns the config file at a path in the container, or nil. Unless needed is set, the
// plugin does without one.
type configFinder func(path string, needed bool) *tree

// readContainer has the plugin's order of precedence: flags, then the environment, then the config file.
func (in *Input) readContainer(s site, c container, of program, find configFinder) plugin {
	if of == smarter {
		return in.readSmarterContainer(s, c, find)
	}
	p, configPath, hasDevices := plugin{program: generic}, "", false
	domain, domainKnown := in.variable(s, c, "DOMAIN")
	directory, _ := in.variable(s, c, "PLUGIN_DIRECTORY")
	known := len(in.problems)
	for _, f := range in.flagsOf(s, c) {
		switch f.name {
		case "--device":
			p.devices, hasDevices = append(p.devices, in.readDevice(f.from, f.value)...), true
		case "--domain":
			domain, domainKnown = f.value, true
		case "--config":
			configPath = f.value
		default:
			directory = f.value
		}
	}
	needed := configPath != "" || !hasDevices
	configPath = cmp.Or(configPath, "/etc/"+string(generic)+"/config.yaml")
	source := find(configPath, needed)
	if source == nil && needed {
		source = in.takeFile(generic)
	}
	file := in.readConfig(source)
	switch {
	case source == nil && !hasDevices && in.problems[known:].Errors() == 0:
		in.fail(s.at, "%s has no --device, and its config file %s is not in the input; add the file or its ConfigMap with -f", s.title, configPath)
	case hasDevices && len(file.devices) > 0:
		in.warn(source.at(), "the config file's devices are left out, since the plugin uses its --device flags in their place")
	case !hasDevices:
		p.devices = file.devices
	}
	in.checkPluginDirectory(s.at, directory)
	if domainKnown {
		p.domain = cmp.Or(domain, file.domain)
	}
	return p
}

func (in *Input) readSmarterContainer(s site, c container, find configFinder) plugin {
	configPath, words := "config/conf.yaml", c.words()
	for i, word := range words {
		name, value, joined := strings.Cut(word.text(), "=")
		if !joined && i+1 < len(words) {
			value = words[i+1].text()
		}
		if name == "-config" || name == "--config" {
			configPath = value
		}
	}
	if !path.IsAbs(configPath) {
		configPath = path.Join(cmp.Or(c.text("workingDir"), "/root"), configPath)
	}
	known := len(in.problems)
	source := find(configPath, true)
	if source == nil {
		source = in.takeFile(smarter)
	}
	if source == nil && len(in.problems) == known {
		in.fail(s.at, "the config file %s of %s is not in the input; add the file or its ConfigMap with -f", configPath, s.title)
	}
	return in.readSmarter(source)
}

// nodeSelector takes a pod's spec, or its like in a chart's values, the one that counts most first.
func (r *report) nodeSelector(s site, pods ...*tree) map[string]string {
	if slices.ContainsFunc(pods, func(pod *tree) bool {
		return len(pod.get("affinity", "nodeAffinity").keys()) > 0 || pod.text("nodeName") != ""
	}) {
		r.warn(s.at, "%s: node affinity or nodeName is not carried over, so more nodes may offer the devices; set spec.nodeSelector", s.title)
	}
	labels := map[string]string{}
	for _, pod := range pods {
		for _, label := range pod.get("nodeSelector").keys() {
			labels[label] = pod.text("nodeSelector", label)
		}
		if len(labels) > 0 {
			break
		}
	}
	return labels
}
