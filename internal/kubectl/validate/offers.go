package validate

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
)

const needsLimit = "a device must be in resources.limits, and any request must be the same"

// maxComparisons bounds the search for misspellings, which compares each unknown name with each known one.
const maxComparisons = 200_000

var digestSuffix = regexp.MustCompile(`-([0-9a-f]{2}){3,16}$`)

// offers is what the input's Configurations give to its workloads. A name that none of them has is only
// a warning, since the cluster may have other Configurations.
type offers struct {
	resources, templates map[string]*Configuration
	// renamed has the usual resources of those that have a spec.resourceName.
	renamed      map[string]*Configuration
	domains      map[string]bool
	ownTemplates []string
	comparisons  int
}

func newOffers(configurations []*Configuration, ownTemplates []string) *offers {
	o := &offers{
		resources: map[string]*Configuration{}, templates: map[string]*Configuration{}, renamed: map[string]*Configuration{},
		domains: map[string]bool{}, ownTemplates: ownTemplates,
	}
	for _, c := range configurations {
		if c.Object.Name == "" {
			continue
		}
		usual := api.PooledResource(c.Object.Name)
		name := cmp.Or(c.Object.Spec.ResourceName, usual)
		// Of two namespaces, the first keeps the name. Within one, the later object replaces the earlier.
		if first := o.resources[name]; first == nil || first.Object.Key() == c.Object.Key() {
			o.resources[name] = c
		}
		if c.Object.Spec.ResourceName != "" {
			o.renamed[usual] = c
		} else {
			o.resources[api.NamespacedResource(c.Object.Key())] = c
		}
		if c.Object.Spec.UsesDRA() {
			o.templates[c.Object.Name] = c
		}
		domain, _, _ := strings.Cut(name, "/")
		o.domains[domain] = true
	}
	return o
}

// finding collects one workload's problems.
type finding struct {
	workload
	problems manifest.Problems
}

func (f *finding) note(line int, warning bool, format string, args ...any) {
	problem := manifest.Problem{File: f.file, Line: line, Warning: warning, Message: f.kind + " " + f.name + ": " + fmt.Sprintf(format, args...)}
	if !f.problems.Full() && !slices.Contains(f.problems, problem) {
		f.problems = append(f.problems, problem)
	}
}

func (o *offers) check(w workload) manifest.Problems {
	f := &finding{workload: w}
	for _, r := range w.requests {
		c, oneDevice := o.resources[r.name], false
		if c == nil {
			c, oneDevice = o.resources[digestSuffix.ReplaceAllString(r.name, "")], true
		}
		switch {
		case c == nil:
			o.checkUnknown(f, r)
		case r.unlimited:
			f.note(r.line, false, "%s: %s", r.name, needsLimit)
		case oneDevice && (!c.hasOwnResources() || c.Object.Spec.UsesDRA()):
			f.note(r.line, true, "%s is one device's own resource, and Configuration %s offers none", r.name, c.Object.Name)
		case r.amount > 0:
			f.checkNamespace(r, c)
			f.checkUpdate(r, c, oneDevice)
		}
	}
	for _, r := range w.templates {
		switch c := o.templates[r.name]; {
		case slices.Contains(o.ownTemplates, r.name):
		case c != nil:
			f.checkUpdate(r, c, false)
		case o.resources[api.PooledResource(r.name)] != nil:
			f.note(r.line, true, "Configuration %s has a ResourceClaimTemplate only with allocation: DRA", r.name)
		default:
			if nearest := o.nearest(r.name, o.templates); nearest != "" {
				f.note(r.line, true, "the input has no ResourceClaimTemplate %s; did you mean %q?", details.Quote(r.name), nearest)
			}
		}
	}
	return f.problems
}

func (o *offers) checkUnknown(f *finding, r request) {
	domain, _, qualified := strings.Cut(r.name, "/")
	unknown := "no Configuration in the input offers " + details.Quote(r.name)
	switch nearest := o.nearest(r.name, o.resources); {
	case r.name == placeholder:
		f.note(r.line, false, "%s is replaced only in a Configuration's brokerSpec", placeholder)
	case o.renamed[r.name] != nil:
		c := o.renamed[r.name].Object
		f.note(r.line, true, "%s; Configuration %s has the resourceName %q", unknown, c.Name, c.Spec.ResourceName)
	case nearest != "":
		f.note(r.line, qualified, "%s; did you mean %q?", unknown, nearest)
	case o.domains[domain]:
		f.note(r.line, true, "%s", unknown)
	}
}

// nearest compares domains and names apart, so that a long domain does not make all its resources alike,
// and another plugin's nvidia.com/gpu is not taken for akri.sh/gpu.
func (o *offers) nearest(wanted string, known map[string]*Configuration) string {
	o.comparisons += len(known)
	if o.comparisons > maxComparisons {
		return ""
	}
	split := func(resource string) (domain, name string) {
		slash := strings.LastIndex(resource, "/")
		return resource[:max(slash, 0)], resource[slash+1:]
	}
	wantedDomain, wantedName := split(wanted)
	byName := map[string]string{}
	for _, resource := range slices.Sorted(maps.Keys(known)) {
		domain, name := split(resource)
		near := wantedDomain == "" || details.Nearest(wantedDomain, []string{domain}) != "" || isPluginDomain(wantedDomain) && isPluginDomain(domain)
		if earlier := byName[name]; near && (earlier == "" || len(resource) < len(earlier)) {
			byName[name] = resource
		}
	}
	return byName[details.Nearest(wantedName, slices.Sorted(maps.Keys(byName)))]
}

// isPluginDomain knows the domains that Petiole serves by default, which are easily mixed up.
func isPluginDomain(domain string) bool { return api.InDomains(domain+"/", offer.DefaultDomains()) }

// checkNamespace says nothing where kubectl's -n would decide.
func (f *finding) checkNamespace(r request, c *Configuration) {
	allowed := c.Object.Spec.AllowedNamespaces
	if allowed != nil && f.namespace != "" && c.namespace != "" && f.namespace != c.namespace && !slices.Contains(allowed, f.namespace) {
		f.note(r.line, true, "its pods are refused, since the allowedNamespaces of Configuration %s lack %s", c.Object.Name, f.namespace)
	}
}

// checkUpdate warns if the old pods may fill their devices, so that none is left for the first new one.
func (f *finding) checkUpdate(r request, c *Configuration, oneDevice bool) {
	slots := int64(c.Object.Spec.Slots())
	if f.surge == nil || slots <= 0 {
		return
	}
	held, devices := f.surge.replicas*r.amount, int64(c.Object.Spec.MinDevices)
	if oneDevice || f.kind == "DaemonSet" {
		devices = 1
	}
	devices = max(devices, (held+slots-1)/slots)
	if held+r.amount > devices*slots {
		f.note(cmp.Or(f.surge.line, r.line), true,
			"%s has capacity %d, so without a spare device a rolling update never ends: the new pod waits for the old pod's slot; %s", r.name, slots, f.surge.advice)
	}
}
