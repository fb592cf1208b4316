package convert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/yamlnode"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Options steer Convert.
type Options struct {
	// Domain, if set, overrides the input's, as the plugin's own flag does.
	Domain string
	// AskDomain is called at most once, if some device has no domain.
	AskDomain func() (string, error)
	// Namespace is left out of the Configurations if it is empty.
	Namespace string
	// AllowedDomains are the agent's.
	AllowedDomains []string
	// Handlers validate the result.
	Handlers discovery.Handlers
}

// Result has no Manifest if any of the Problems is an error.
type Result struct {
	Manifest string
	Problems manifest.Problems
}

type converter struct {
	*report
	Options
	names map[string]bool
	// offers has, for each resource, the devices that have had it so far.
	offers map[string][]offer
}

type offer struct {
	at           origin
	nodeSelector map[string]string
}

// Convert makes one Configuration of each device. Call it once.
func (in *Input) Convert(options Options) (Result, error) {
	c := converter{report: &in.report, Options: options, names: map[string]bool{}, offers: map[string][]offer{}}
	plugins, total := in.plugins(), 0
	for _, p := range plugins {
		total += len(p.devices)
	}
	suspects := slices.Compact(in.suspects)
	if total > 0 && in.problems.Errors() == 0 {
		for i := range suspects {
			suspects[i].Warning, suspects[i].Message = true, "this may be a config file, and is left out: "+suspects[i].Message
		}
	}
	in.problems = slices.Concat(suspects, in.problems)
	switch {
	case in.problems.Errors() > 0 || in.problems.Full():
		return Result{Problems: in.problems.Cut()}, nil
	case total == 0:
		return Result{Problems: in.problems}, errors.New("the input has no devices: give --device, a config file with the key devices or a list of " +
			"devicematch, or the plugin's DaemonSet, HelmRelease or chart values")
	case total > maxDevices:
		return Result{}, fmt.Errorf("the input has %d devices; the limit is %d", total, maxDevices)
	}
	var documents []string
	answer := ""
	for _, p := range plugins {
		if options.Domain == "" && p.domain == "" && answer == "" {
			var err error
			answer, err = options.AskDomain()
			if err != nil {
				return Result{Problems: in.problems}, err
			}
		}
		domain, at := cmp.Or(options.Domain, p.domain, answer), p.devices[0].from.at(details.Position{})
		if p.program == smarter { // It has no other.
			domain = p.domain
		}
		if api.ValidateResourceName(domain+"/x") != nil {
			return Result{Problems: in.problems}, fmt.Errorf("%q cannot be the domain of a resource", domain)
		}
		if p.domain != "" && p.domain != domain {
			in.warn(at, "--domain %s replaces the input's %s", domain, p.domain)
		}
		if !api.InDomains(domain+"/x", options.AllowedDomains) {
			in.warn(at, "add %s to the agent's --allowed-domains, and to the list in its admission policy", domain)
		}
		for _, d := range p.devices {
			documents = append(documents, c.convert(d, domain, p.nodeSelector))
		}
	}
	in.problems = in.problems.Cut()
	if in.problems.Errors() > 0 {
		documents = nil
	}
	return Result{Manifest: strings.Join(documents, "---\n"), Problems: in.problems}, nil
}

func (c converter) convert(d device, domain string, nodeSelector map[string]string) string {
	d.Name.Value = strings.TrimSpace(d.Name.Value)
	if d.Name.Value == "" || len(d.Groups) == 0 {
		c.fail(d.from.at(d.Position), "a device needs a name and groups")
		return ""
	}
	known := len(c.problems)
	t := translation{report: c.report, device: d}
	spec := api.ConfigurationSpec{ResourceName: domain + "/" + d.Name.Value, Capacity: new(t.capacity()), NodeSelector: nodeSelector}
	spec.DiscoveryHandler.Name = t.handler()
	spec.DiscoveryHandler.DiscoveryDetails = strings.Join(t.lines, "\n") + "\n"
	c.checkDuplicates(&t, spec)
	if c.problems[known:].Errors() > 0 || c.problems.Full() {
		return ""
	}
	_, faults := c.Handlers.Validate(&spec)
	for _, fault := range faults {
		// A position would be in the output, which the user has not seen.
		t.failAt(d.Position, "%s", yamlnode.AsError(fault).Text(0))
	}
	return c.write(c.nameFor(d.Name.Value), spec, t.lines)
}

// checkDuplicates allows two devices of one name only on different nodes.
func (c converter) checkDuplicates(t *translation, spec api.ConfigurationSpec) {
	for _, earlier := range c.offers[spec.ResourceName] {
		apart := slices.ContainsFunc(slices.Collect(maps.Keys(spec.NodeSelector)), func(label string) bool {
			value, found := earlier.nodeSelector[label]
			return found && value != spec.NodeSelector[label]
		})
		if maps.Equal(earlier.nodeSelector, spec.NodeSelector) {
			t.failAt(t.Position, "%s has this name too; merge their groups", earlier.at)
			return
		} else if !apart {
			t.warnAt(t.Position, "%s has this name too; on a node that both select, only one of them is served", earlier.at)
			break
		}
	}
	c.offers[spec.ResourceName] = append(c.offers[spec.ResourceName], offer{t.from.at(t.Position), spec.NodeSelector})
}

// nameFor is free to change a name, since pods see only spec.resourceName.
func (c converter) nameFor(device string) string {
	stem := strings.Trim(notInName.ReplaceAllString(strings.ToLower(device), "-"), "-")
	name := stem
	for n := 2; c.names[name]; n++ {
		name = fmt.Sprint(stem, "-", n)
	}
	c.names[name] = true
	return name
}

func (c converter) write(name string, spec api.ConfigurationSpec, detailLines []string) string {
	lines := []string{"apiVersion: " + api.APIVersion, "kind: " + api.KindConfiguration, "metadata:", "  name: " + scalar(name)}
	if c.Namespace != "" {
		lines = append(lines, "  namespace: "+scalar(c.Namespace))
	}
	lines = append(lines, "spec:", "  resourceName: "+spec.ResourceName, fmt.Sprint("  capacity: ", spec.Slots()), "  perDeviceResources: false")
	if len(spec.NodeSelector) > 0 {
		lines = append(lines, "  nodeSelector:")
	}
	for _, label := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		lines = append(lines, "    "+scalar(label)+": "+scalar(spec.NodeSelector[label]))
	}
	lines = append(lines, "  discoveryHandler:", "    name: "+spec.DiscoveryHandler.Name, "    discoveryDetails: |")
	for _, line := range detailLines {
		lines = append(lines, "      "+line)
	}
	return strings.Join(lines, "\n") + "\n"
}
