package convert

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
)

const (
	// maxDevices bounds the work, and is far above what one plugin serves.
	maxDevices = 1_000
	// maxKept bounds the values of the objects that may hold settings, which stay in memory until all are read.
	maxKept = 300_000
	// objectValues is what each such object counts beside its values, for its name and for the text that is parsed later.
	objectValues = 20
)

// Input gathers the plugins' settings. The zero value is ready for use.
type Input struct {
	report
	flags plugin
	// files are config files, which may belong to a workload or a release.
	files      []*tree
	workloads  []workload
	releases   []release
	configMaps []configMap
	microShift *tree
	// smarterNames are those of smarter-device-manager's resources that Nodes have, or that pods request.
	smarterNames map[string]bool
	hasNodes     bool
	kept         int
	// suspects are syntax errors in strings that may be config files. They are warnings, unless convert fails anyway.
	suspects manifest.Problems
}

type configMap struct {
	name, namespace string
	data            *tree
}

// AddDevice takes the value of one --device flag.
func (in *Input) AddDevice(name, value string) {
	in.flags.devices = append(in.flags.devices, in.readDevice(origin{file: name}, value)...)
}

// SetPluginDirectory takes the value of --plugin-directory.
func (in *Input) SetPluginDirectory(directory string) {
	in.checkPluginDirectory(origin{file: "--plugin-directory"}, directory)
}

// Add takes whichever of the documents hold settings, and leaves the others.
func (in *Input) Add(documents manifest.Documents) {
	for d, problem := range documents {
		if problem != nil {
			in.problems = append(in.problems, *problem)
		} else {
			in.add(d)
		}
		if in.kept > maxKept {
			in.fail(origin{file: d.File}, "the input's ConfigMaps, values and config files have more than %d values; give only those of the plugin", maxKept)
			return
		}
		if in.problems.Full() {
			return
		}
	}
}

func (in *Input) add(d *manifest.Document) {
	from := origin{file: d.File, ownLines: true}
	keep := func(node *yaml.Node) *tree {
		t := newTree(node, from)
		in.kept += objectValues + t.size()
		return t
	}
	name, namespace := manifest.Text(d.Root, "metadata", "name"), manifest.Text(d.Root, "metadata", "namespace")
	place := site{title: d.Kind() + " " + name, namespace: namespace, at: from.at(details.Position{Line: d.Root.Line})}
	switch d.Kind() {
	case "":
		in.addBare(keep(d.Root))
	case "ConfigMap":
		in.configMaps = append(in.configMaps, configMap{name, namespace, keep(manifest.Get(d.Root, "data"))})
	case "HelmRelease", "HelmChart", "Application":
		in.releases = append(in.releases, releasesOf(place, keep(manifest.Get(d.Root, "spec")))...)
	case "Node":
		in.hasNodes = true
		in.noteResources(manifest.Get(d.Root, "status", "capacity"))
	default:
		for _, c := range append(manifest.Items(d.PodSpec(), "initContainers"), manifest.Items(d.PodSpec(), "containers")...) {
			in.noteResources(manifest.Get(c, "resources", "limits"))
		}
		// A controller's pods only repeat its template.
		owned := len(manifest.Items(d.Root, "metadata", "ownerReferences")) > 0 && (d.Kind() == "Pod" || d.Kind() == "ReplicaSet")
		if w := (workload{place, newTree(d.PodSpec(), from)}); !owned && w.runsPlugin() {
			in.workloads = append(in.workloads, w)
			in.kept += w.pod.size()
		}
	}
}

// addBare takes what is no Kubernetes object.
func (in *Input) addBare(file *tree) {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(file.keys(), func(key string) bool { return slices.Contains(keys, strings.ToLower(key)) })
	}
	section := file.get("genericDevicePlugin")
	switch {
	case section.get("status") != nil || section.get("devices") != nil || section.get("domain") != nil:
		in.microShift = in.microShift.merge(section)
	case slices.ContainsFunc(file.list(), func(item *tree) bool { return item.get("groups") != nil }):
		in.warn(file.at(), "this looks like devices, and is left out; write them as a list under the key devices")
	case programOf(file) == smarter:
		in.files = append(in.files, file)
	case has("devices", "device", "domain", "plugin-directory") && !has("image", "env", "config", "controllers", "nodeselector", "tolerations", "resources"):
		in.files = append(in.files, file)
	default:
		in.releases = append(in.releases, release{site: site{title: "the chart's values", at: file.at()}, values: []*tree{file}})
	}
}

// plugins puts the pieces together. A ConfigMap counts by itself only if nothing in the input runs its plugin.
func (in *Input) plugins() (all []plugin) {
	for _, w := range in.workloads {
		all = append(all, in.readWorkload(w)...)
	}
	for _, r := range in.releases {
		all = append(all, in.readRelease(r)...)
	}
	running := slices.Clone(all)
	for _, m := range in.configMaps {
		for _, key := range m.data.keys() {
			file := in.configIn(m.data.get(key))
			if of := programOf(file); of != "" && !slices.ContainsFunc(running, func(p plugin) bool { return p.program == of }) {
				all = append(all, in.readFile(of, file))
			}
		}
	}
	if in.microShift != nil {
		all = append(all, in.readMicroShift(in.microShift))
	}
	for _, file := range in.files {
		p := in.readFile(fileProgram(file), file)
		if len(in.files) == 1 && p.program == generic {
			in.flags.domain = p.domain
		}
		all = append(all, p)
	}
	return slices.DeleteFunc(append(all, in.flags), func(p plugin) bool { return len(p.devices) == 0 })
}

// fileProgram is for one of Input's files, which may have no devices to go by.
func fileProgram(file *tree) program {
	if programOf(file) == smarter {
		return smarter
	}
	return generic
}

// takeFile returns the program's config file, if the input has exactly one.
func (in *Input) takeFile(of program) *tree {
	own := func(file *tree) bool { return fileProgram(file) == of }
	i := slices.IndexFunc(in.files, own)
	if i < 0 || slices.ContainsFunc(in.files[i+1:], own) {
		return nil
	}
	file := in.files[i]
	in.files = slices.Delete(in.files, i, i+1)
	return file
}

// configMap returns the data of one that a namespace can refer to.
func (in *Input) configMap(namespace, name string) *tree {
	for _, m := range in.configMaps {
		if m.name == name && (m.namespace == namespace || m.namespace == "" || namespace == "") {
			return m.data
		}
	}
	return nil
}
