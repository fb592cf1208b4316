package inventory

import (
	"fmt"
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
		if report, concerned := inv.report(inv.configs[key]); concerned {
			reports = append(reports, report)
		}
	}
	return reports
}

func (inv *Inventory) report(c *config) (report Report, concerned bool) {
	rejected := c.rejection.reason != "" && inv.selects(c.handlerNeededOn)
	if c.deleted || !c.serving() && !rejected && !inv.awaitsLabels(c) {
		return Report{}, false
	}
	report.Held = c.holds
	report.ConfigurationReport = api.ConfigurationReport{
		Namespace: c.key.Namespace, Name: c.key.Name, UID: c.uid, ObservedGeneration: c.generation,
		Warnings: slices.Concat(c.warnings, c.scan.warnings),
	}
	if c.serving() {
		report.ResourceName = c.resource
		for _, d := range c.devices {
			if d.present || len(d.holds) > 0 {
				report.Instances++
				if d.sharing != nil {
					report.Shared++
				}
			}
			if !d.present {
				continue
			}
			report.Devices++
			report.Slots += c.spec.Slots()
			if warning := inv.overlap(d); warning != "" && len(report.Warnings) < maxWarnings {
				report.Warnings = append(report.Warnings, warning)
			}
		}
	}
	report.Warnings = report.Warnings[:min(len(report.Warnings), maxWarnings)]
	state := inv.stateOf(c, report.Devices)
	report.Reason, report.Message = state.reason, state.message
	return report, true
}

func (inv *Inventory) stateOf(c *config, devices int) fault {
	switch shortfall := inv.shortfall(c); {
	case c.rejection.reason != "" && c.serving() && c.withheld:
		return fault{c.rejection.reason, c.rejection.message + " (discovery is stopped: the last valid discoveryProperties are not saved)"}
	case c.rejection.reason != "" && c.serving():
		return fault{c.rejection.reason, c.rejection.message + " (the last valid spec keeps serving)"}
	case c.rejection.reason != "":
		return c.rejection
	case inv.awaitsLabels(c):
		return fault{api.ReasonDiscovering, "waiting for the Node's labels"}
	case c.resource == "":
		return fault{api.ReasonNameTaken, inv.lostName(c)}
	case c.writeFault.reason != "":
		return c.writeFault
	case c.propertyFault != "":
		return fault{api.ReasonDiscoveryFailed, c.propertyFault}
	case c.scan.failure != "":
		return fault{api.ReasonDiscoveryFailed, c.scan.failure}
	case c.scan.refusal.reason != "":
		return c.scan.refusal
	case shortfall.reason != "":
		return shortfall
	case !c.scan.done && !c.scan.silent:
		return fault{reason: api.ReasonDiscovering}
	case devices == 0:
		return fault{api.ReasonNothingMatched, strings.Join(c.scan.misses[:min(len(c.scan.misses), maxMisses)], "; ")}
	}
	return fault{reason: api.ReasonDevicesFound}
}

// SetWriteFaults takes in why the API server refuses this node's local Instances, its shared ones and the
// storing of resource names, each by the key of its change. One such fault concerns only its own Configuration.
func (inv *Inventory) SetWriteFaults(instances, shared, names map[api.Key]error) {
	faults := map[*config]fault{}
	note := func(c *config, reason api.Reason, err error) {
		if old, known := faults[c]; !known || err.Error() < old.message {
			faults[c] = fault{reason, err.Error()}
		}
	}
	for key, err := range instances {
		if d := inv.instances[key]; d != nil {
			note(d.config, api.ReasonInstanceNotWritten, err)
		}
	}
	for key, err := range shared {
		if d := inv.shared[key]; d != nil {
			note(d.config, api.ReasonInstanceNotWritten, err)
		}
	}
	for key, err := range names {
		note(inv.configs[key], api.ReasonNameNotStored, err)
	}
	for key, c := range inv.configs {
		if c.writeFault != faults[c] {
			c.writeFault = faults[c]
			inv.dirty.configs.add(key)
		}
	}
}

// announcement is what users have been told, so that Events mark changes only.
type announcement struct {
	failure  fault
	warnings []string
	fallback bool
}

func (inv *Inventory) announce(c *config) {
	report, concerned := inv.report(c)
	if !concerned {
		c.announced = announcement{}
		return
	}
	before, on := c.announced, "on node "+inv.options.Node
	c.announced.warnings = report.Warnings
	if c.guess != "" {
		inv.notify(c, true, "ClaimGuessed", on+": "+c.guess)
		c.guess = ""
	}
	switch state := (fault{report.Reason, report.Message}); {
	case state.reason.Failed() && state != before.failure:
		c.announced.failure = state
		inv.notify(c, true, string(state.reason), on+": "+state.message)
	case !state.reason.Failed() && state.reason != api.ReasonDiscovering && before.failure.reason != "":
		c.announced.failure = fault{}
		inv.notify(c, false, "Recovered", fmt.Sprintf("%s: %s is over", on, before.failure.reason))
	}
	for _, warning := range report.Warnings {
		if !slices.Contains(before.warnings, warning) {
			inv.notify(c, true, "ConfigurationWarning", on+": "+warning)
		}
	}
	c.announced.fallback = c.serving() && c.resource != "" && c.resource != c.wanted[0]
	if c.announced.fallback && !before.fallback {
		inv.notify(c, true, "ResourceNameFallback", fmt.Sprintf("%s, so pods must request %s", inv.lostName(c), c.resource))
	}
}
