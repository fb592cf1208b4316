package inventory

import (
	"fmt"
	"slices"

	"github.com/petiole/petiole/pkg/api"
)

// announcement is what users have been told, so that Events mark changes only.
type announcement struct {
	failure  Fault
	warnings []string
	fallback bool
}

// WarnOnceKnown has a Warning Event sent about c, once the object has been seen. A later one replaces it.
func (inv *Inventory) WarnOnceKnown(c *Config, reason, message string) {
	c.postponed = Notice{Reason: reason, Message: message}
}

func (inv *Inventory) announce(c *Config) {
	if !inv.concernsNode(c) {
		c.announced = announcement{}
		return
	}
	status := inv.statusOf(c)
	report := inv.report(c, status)
	before, on := c.announced, "on node "+inv.options.Node
	c.announced.warnings = report.Warnings
	if c.postponed.Reason != "" {
		inv.Notify(c, true, c.postponed.Reason, on+": "+c.postponed.Message)
		c.postponed = Notice{}
	}
	switch state := (Fault{report.Reason, report.Message}); {
	case state.Reason.Failed() && state != before.failure:
		c.announced.failure = state
		inv.Notify(c, true, string(state.Reason), on+": "+state.Message)
	case !state.Reason.Failed() && state.Reason != api.ReasonDiscovering && before.failure.Reason != "":
		c.announced.failure = Fault{}
		inv.Notify(c, false, "Recovered", fmt.Sprintf("%s: %s is over", on, before.failure.Reason))
	}
	for _, warning := range report.Warnings {
		if !slices.Contains(before.warnings, warning) {
			inv.Notify(c, true, "ConfigurationWarning", on+": "+warning)
		}
	}
	c.announced.fallback = status.Fallback != ""
	if c.announced.fallback && !before.fallback {
		inv.Notify(c, true, "ResourceNameFallback", fmt.Sprintf("%s, so pods must request %s", status.Fallback, status.Resource))
	}
}
