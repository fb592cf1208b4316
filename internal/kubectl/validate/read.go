package validate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
)

// Result is what one or more files hold.
type Result struct {
	Configurations []*Configuration
	Problems       manifest.Problems
	// Skipped counts the objects that are no Configurations, and Workloads those of them that ask for devices.
	Skipped, Workloads int

	workloads []workload
	// configurationBytes counts those that were too large too.
	configurationBytes int
	// templates has the names of the input's own ResourceClaimTemplates.
	templates []string
}

// Read never fails: what cannot be read is among the Problems, or among those of its Configuration.
func Read(name string, source io.Reader) *Result {
	r := &Result{}
	for d, problem := range manifest.Read(name, source) {
		r.add(d, problem)
	}
	return r
}

// add returns the document if it is a Configuration.
func (r *Result) add(d *manifest.Document, problem *manifest.Problem) *Configuration {
	if problem != nil {
		r.Problems = append(r.Problems, *problem)
		return nil
	}
	fail := func(node *yaml.Node, message string) {
		r.Problems = append(r.Problems, manifest.Problem{File: d.File, Line: node.Line, Message: message})
	}
	version, kind := manifest.Text(d.Root, "apiVersion"), d.Kind()
	group, _, _ := strings.Cut(version, "/")
	misspelt := details.Nearest(group, []string{api.Group}) != "" && len(group) <= len(api.Group)+2
	ours := misspelt || strings.EqualFold(strings.TrimSpace(group), api.Group)
	switch {
	case d.Root.Kind != yaml.MappingNode:
		fail(d.Root, "this is no Kubernetes object: it must have apiVersion and kind, or be a List with items")
	case d.IsKustomization():
		r.Skipped++
	case kind == "":
		fail(d.Root, "the object has no kind; for a Configuration, write kind: Configuration")
	case kind == api.KindConfiguration && (ours || !strings.Contains(group, ".")):
		size := manifest.Size(d.Root)
		r.configurationBytes += size
		if size > maxConfigurationBytes {
			fail(d.Root, fmt.Sprintf("the Configuration is too large: it takes more than %d MiB", maxConfigurationBytes>>20))
			return nil
		}
		c := readConfiguration(d)
		if version != api.APIVersion && (d.ListedKind == "" || version != "") {
			c.fail("apiVersion", fmt.Sprintf("is %s; it must be %s", details.Quote(version), api.APIVersion))
		}
		r.Configurations = append(r.Configurations, c)
		return c
	case ours && kind != api.KindInstance && kind != api.KindAgentStatus:
		fail(cmp.Or(manifest.Get(d.Root, "kind"), d.Root),
			fmt.Sprintf("kind: %s has no kind %s; did you mean %q?", api.Group, details.Quote(kind), api.KindConfiguration))
	case kind == "ResourceClaimTemplate":
		r.templates = append(r.templates, manifest.Text(d.Root, "metadata", "name"))
		r.Skipped++
	default:
		if w := readWorkload(d); len(w.requests)+len(w.templates) > 0 {
			r.workloads = append(r.workloads, w)
			r.Workloads++
		}
		r.Skipped++
	}
	return nil
}

func readConfiguration(d *manifest.Document) *Configuration {
	c := &Configuration{
		file: d.File, start: d.Root.Line, document: d,
		fields: map[string]yamlnode.Pair{"": {Key: d.Root, Value: d.Root}}, unread: map[string]bool{},
	}
	content, err := json.Marshal(c.decode(d.Root, reflect.TypeFor[api.Configuration](), ""))
	if err == nil {
		err = json.Unmarshal(content, &c.Object)
	}
	if err != nil {
		c.fail("", "cannot be read: "+err.Error())
	}
	c.namespace = c.Object.Namespace
	c.Object.Namespace = cmp.Or(c.Object.Namespace, "default")
	return c
}
