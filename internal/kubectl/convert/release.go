package convert

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// release is a Helm chart's values, from a file or from an object of Flux, Argo CD or k3s.
type release struct {
	site
	chart string
	// references are Flux's valuesFrom. values come after them, each a mapping or a string that holds one.
	references, values []*tree
	// options may have further values, under the unreadOptions.
	options *tree
}

// unreadOptions are Argo CD's, k3s's and Flux's other ways to change what a chart gives.
var unreadOptions = []string{"valueFiles", "parameters", "fileParameters", "set", "valuesSecrets", "postRenderers"}

func releasesOf(s site, spec *tree) []release {
	if sources := slices.Concat(spec.list("source"), spec.list("sources")); len(sources) > 0 {
		var all []release
		for _, source := range sources {
			values := cmp.Or(source.get("helm", "valuesObject"), source.get("helm", "values"))
			all = append(all, release{site: s, chart: source.text("chart"), values: []*tree{values}, options: source.get("helm")})
		}
		return all
	}
	return []release{{
		site: s, chart: cmp.Or(spec.text("chart", "spec", "chart"), spec.text("chartRef", "name"), spec.text("chart")),
		references: spec.list("valuesFrom"), values: []*tree{spec.get("valuesContent"), spec.get("values")}, options: spec,
	}}
}

// merged returns the values, and the problems that matter only if the release is a plugin's.
func (in *Input) merged(r release) (values *tree, unread report) {
	for _, key := range unreadOptions {
		if option := r.options.get(key); option.size() > 1 {
			unread.warn(option.at(), "%s is not read; if it changes the devices or their domain, %s", key, askTheCluster)
		}
	}
	var layers []*tree
	for _, reference := range r.references {
		layer := in.configMap(r.namespace, reference.text("name")).get(cmp.Or(reference.text("valuesKey"), "values.yaml"))
		switch what := reference.text("kind") + " " + reference.text("name"); {
		case reference.text("kind") == "ConfigMap" && reference.get("targetPath") == nil && layer != nil:
			layers = append(layers, layer)
		case reference.text("optional") == "true":
			unread.warn(reference.at(), "the values from %s are left out", what)
		default:
			unread.fail(reference.at(), "the values from %s are not read: only a whole ConfigMap in the input is; add it with -f, or %s", what, askTheCluster)
		}
	}
	for _, layer := range append(layers, r.values...) {
		if layer != nil && layer.node.Kind == yaml.ScalarNode {
			layer = unread.parse(layer.inside(), layer.text())
		}
		if layer != nil {
			values = values.merge(layer)
		}
	}
	return values, unread
}

const askTheCluster = "convert the output of kubectl get daemonsets,configmaps -o yaml"

// spot is something in a chart's values.
type spot struct {
	*tree
	key string
	// around has the mappings that hold it, the nearest first.
	around []*tree
}

// contents is what was found in a chart's values. Each chart has its own layout, so things are known by
// their structure, wherever they are.
type contents struct {
	containers, configs []spot
	texts               map[string]bool
}

func (in *Input) search(c *contents, at spot) {
	if at.tree == nil || at.text("enabled") == "false" {
		return
	}
	c.texts[at.text()] = true
	if (container{at.tree}).program() != "" {
		c.containers = append(c.containers, at)
	}
	if file := in.configIn(at.tree); file != nil {
		c.configs = append(c.configs, spot{file, at.key, at.around})
	} else if programOf(at.tree) != "" {
		c.configs = append(c.configs, spot{onlySettings(at.tree), at.key, append([]*tree{at.tree}, at.around...)})
	}
	around := append([]*tree{at.tree}, at.around...)
	for _, key := range at.keys() {
		in.search(c, spot{at.get(key), key, around})
	}
	for _, item := range at.items {
		in.search(c, spot{item, at.key, at.around})
	}
}

// onlySettings leaves out the chart's own keys from beside a list of devices.
func onlySettings(values *tree) *tree {
	if values.fields == nil {
		return values
	}
	file, from := &yaml.Node{Kind: yaml.MappingNode}, values.from
	for _, key := range values.keys() {
		if value := values.get(key); value != nil && (isDevicesKey(key) || key == "domain") {
			file.Content = append(file.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value.node)
			if isDevicesKey(key) {
				file.Line, from = value.node.Line, value.from
			}
		}
	}
	return newTree(file, from)
}

func (in *Input) readRelease(r release) (plugins []plugin) {
	values, unread := in.merged(r)
	found := contents{texts: map[string]bool{}}
	in.search(&found, spot{tree: values})
	for _, at := range found.containers {
		c, of := container{at.tree}, container{at.tree}.program()
		var config spot
		p := in.readContainer(r.site, c, of, func(path string, needed bool) *tree {
			config = in.configFor(r, found, of, path, needed)
			return config.tree
		})
		plugins = append(plugins, in.complete(r, p, at, config))
	}
	for _, config := range found.configs {
		of := programOf(config.tree)
		if slices.ContainsFunc(found.containers, func(at spot) bool { return container{at.tree}.program() == of }) {
			continue
		}
		// The chart supplies the image, and the values around the config file may have the rest of the container.
		at := spot{around: config.around}
		if i := slices.IndexFunc(config.around, func(t *tree) bool { return cmp.Or(t.get("env"), t.get("args"), t.get("extraArgs")) != nil }); i >= 0 {
			at.tree = config.around[i]
		}
		p := in.readContainer(r.site, container{at.tree}, of, func(string, bool) *tree { return config.tree })
		plugins = append(plugins, in.complete(r, p, at, config))
	}
	ownChart := strings.Contains(r.chart, string(generic)) || strings.Contains(r.chart, string(smarter))
	if len(plugins) > 0 || ownChart {
		in.problems = append(in.problems, unread.problems...)
	}
	if len(plugins) == 0 && ownChart && unread.problems.Errors() == 0 {
		in.fail(r.at, "the values of %s have no devices, so the chart's own apply; render it with helm template, or %s", r.title, askTheCluster)
	}
	return plugins
}

// configFor looks in the values, and then in the input's ConfigMaps: first those that the values name.
func (in *Input) configFor(r release, found contents, of program, configPath string, needed bool) spot {
	candidates := slices.DeleteFunc(slices.Clone(found.configs), func(at spot) bool { return programOf(at.tree) != of })
	for _, named := range []bool{true, false} {
		if len(candidates) > 0 || !needed {
			break
		}
		for _, m := range in.configMaps {
			for _, key := range m.data.keys() {
				if found.texts[m.name] != named {
					break
				}
				if file := in.configIn(m.data.get(key)); programOf(file) == of {
					candidates = append(candidates, spot{tree: file, key: key})
				}
			}
		}
	}
	byName := slices.DeleteFunc(slices.Clone(candidates), func(at spot) bool { return at.key != path.Base(configPath) })
	switch {
	case len(byName) == 1:
		return byName[0]
	case len(candidates) == 1:
		return candidates[0]
	case len(candidates) > 1 && needed:
		in.fail(r.at, "only its chart knows whether %s mounts %s or %s as %s; %s", r.title, candidates[0].at(), candidates[1].at(), configPath, askTheCluster)
	}
	return spot{}
}

// complete adds what the values say around a container.
func (in *Input) complete(r release, p plugin, at, config spot) plugin {
	var pods []*tree
	for _, scope := range append([]*tree{at.tree}, at.around...) {
		pods = append(pods, scope.get("pod"), scope, scope.get("defaultPodOptions"))
	}
	p.nodeSelector = in.nodeSelector(r.site, pods...)

	// The chart that has config.data sets DOMAIN to squat.ai by default, which the plugin prefers to its file.
	c := container{at.tree}
	variable, _ := in.variable(r.site, c, "DOMAIN")
	explicit := variable != "" || slices.ContainsFunc(c.words(), func(word *tree) bool { return strings.HasPrefix(word.text(), "--domain") })
	if p.program == generic && config.key == "data" && !explicit && p.domain != "" && p.domain != "squat.ai" {
		in.warn(config.at(), "the domain %s is not used, since the chart may set DOMAIN, which overrides it", p.domain)
		p.domain = ""
	}
	return p
}
