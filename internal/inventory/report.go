package inventory

import (
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

const (
	maxWarnings = 8
	maxMisses   = 3
)

// Report is how a Configuration fares on this node.
type Report struct {
	api.ConfigurationReport
	// Instances also counts the devices that are away but held.
	Instances, Slots, Held int
	// Shared is how many of the Instances are shared.
	Shared int
}

// Reports covers the Configurations that concern this node, in order.
func (inv *Inventory) Reports() []Report {
	reports := make([]Report, 0, len(inv.configs))
	for _, key := range sortedKeys(inv.configs) {
		if c := inv.configs[key]; inv.concernsNode(c) {
			reports = append(reports, inv.report(c, inv.statusOf(c)))
		}
	}
	return reports
}

func (inv *Inventory) concernsNode(c *Config) bool {
	rejected := c.rejection.Reason != "" && inv.selects(c.handlerNeededOn)
	return !c.deleted && (c.Serving() || rejected || inv.awaitsLabels(c))
}

func (inv *Inventory) statusOf(c *Config) Status {
	if c == nil || !c.Serving() {
		return Status{}
	}
	return inv.backends.status(c)
}

// NameToStore returns what status.resourceName must be set to, or "" if it needs no write.
func (inv *Inventory) NameToStore(key api.Key) string {
	c := inv.configs[key]
	if name := inv.statusOf(c).Resource; name != "" && name != c.StoredName {
		return name
	}
	return ""
}

func (inv *Inventory) report(c *Config, status Status) (report Report) {
	report.Held = c.Held
	report.ConfigurationReport = api.ConfigurationReport{
		Namespace: c.Key.Namespace, Name: c.Key.Name, UID: c.UID, ObservedGeneration: c.generation,
		Warnings: slices.Concat(c.warnings, c.scan.warnings),
	}
	if c.Serving() {
		report.ResourceName = status.Resource
		for _, d := range c.devices {
			if d.Present || len(d.holds) > 0 {
				report.Instances++
				if d.sharing != nil {
					report.Shared++
				}
			}
			if !d.Present || c.replaced.Has(d) {
				continue
			}
			report.Devices++
			report.Slots += c.Spec.Slots()
			if warning := inv.overlap(d); warning != "" && len(report.Warnings) < maxWarnings {
				report.Warnings = append(report.Warnings, warning)
			}
		}
	}
	report.Warnings = report.Warnings[:min(len(report.Warnings), maxWarnings)]
	state := inv.verdict(c, status, report.Devices)
	report.Reason, report.Message = state.Reason, state.Message
	return report
}

func (inv *Inventory) verdict(c *Config, status Status, devices int) Fault {
	switch {
	case c.rejection.Reason != "" && c.Serving() && c.withheld:
		return Fault{c.rejection.Reason, c.rejection.Message + " (discovery is stopped: the last valid discoveryProperties are not saved)"}
	case c.rejection.Reason != "" && c.Serving():
		return Fault{c.rejection.Reason, c.rejection.Message + " (the last valid spec keeps serving)"}
	case c.rejection.Reason != "":
		return c.rejection
	case inv.awaitsLabels(c):
		return Fault{api.ReasonDiscovering, "waiting for the Node's labels"}
	case status.Refusal.Reason != "":
		return status.Refusal
	case c.writeFault.Reason != "":
		return c.writeFault
	case c.propertyFault != "":
		return Fault{api.ReasonDiscoveryFailed, c.propertyFault}
	case c.scan.failure != "":
		return Fault{api.ReasonDiscoveryFailed, c.scan.failure}
	case c.scan.refusal.Reason != "":
		return c.scan.refusal
	case status.Shortfall.Reason != "":
		return status.Shortfall
	case !c.scan.done && !c.scan.silent:
		return Fault{Reason: api.ReasonDiscovering}
	case devices == 0:
		return Fault{api.ReasonNothingMatched, strings.Join(c.scan.misses[:min(len(c.scan.misses), maxMisses)], "; ")}
	}
	return Fault{Reason: api.ReasonDevicesFound}
}

// SetWriteFaults takes in why the API server refuses this node's local Instances, its shared ones and the
// storing of resource names, each by the key of its change. One such fault concerns only its own Configuration.
func (inv *Inventory) SetWriteFaults(instances, shared, names map[api.Key]error) {
	faults := map[*Config]Fault{}
	note := func(c *Config, reason api.Reason, err error) {
		if old, known := faults[c]; !known || err.Error() < old.Message {
			faults[c] = Fault{reason, err.Error()}
		}
	}
	for key, err := range instances {
		if d := inv.instances[key]; d != nil {
			note(d.Config, api.ReasonInstanceNotWritten, err)
		}
	}
	for key, err := range shared {
		if d := inv.shared[key]; d != nil {
			note(d.Config, api.ReasonInstanceNotWritten, err)
		}
	}
	for key, err := range names {
		note(inv.configs[key], api.ReasonNameNotStored, err)
	}
	for key, c := range inv.configs {
		if c.writeFault != faults[c] {
			c.writeFault = faults[c]
			inv.pending.configs.Add(key)
		}
	}
}
