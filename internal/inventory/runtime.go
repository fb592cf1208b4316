package inventory

import (
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// The prefixes of a Node's containerRuntimeVersion.
const (
	containerd = "containerd://"
	crio       = "cri-o://"
)

// Runtime is what is known of the node's container runtime. It is part of the state file's format.
type Runtime struct {
	// Version is the Node's containerRuntimeVersion.
	Version string `json:"version,omitempty"`
	// Observed is the way in which the last container got its device, if one has shown that.
	Observed api.Injection `json:"observed,omitempty"`
}

func (r Runtime) isCRIO() bool { return strings.HasPrefix(r.Version, crio) }

func (r Runtime) isContainerd() bool { return strings.HasPrefix(r.Version, containerd) }

func (r Runtime) predatesCDI() bool { return strings.HasPrefix(r.Version, containerd+"1.6.") }

// acceptsCDI is true of those that apply a CDI name or else ignore it. Others may refuse the container.
func (r Runtime) acceptsCDI() bool { return r.isCRIO() || r.isContainerd() }

// SetRuntime takes in the Node's containerRuntimeVersion.
func (inv *Inventory) SetRuntime(version string) {
	if version != "" && version != inv.runtime.Version {
		inv.changeRuntime(Runtime{Version: version})
	}
}

func (inv *Inventory) observeInjection(way api.Injection) {
	if inv.runtime.Observed != way {
		inv.changeRuntime(Runtime{Version: inv.runtime.Version, Observed: way})
	}
}

func (inv *Inventory) changeRuntime(r Runtime) {
	inv.runtime = r
	inv.dirty.save, inv.dirty.runtime = true, true
	for _, h := range inv.holds {
		inv.dirty.links.add(h.device.key())
		inv.touchSpecs(h.device)
	}
}

// namesCDI reports whether new answers name a CDI device.
func (inv *Inventory) namesCDI() bool { return inv.options.NoCDI == "" && inv.runtime.acceptsCDI() }

// Runtime says how new containers get their devices.
func (inv *Inventory) Runtime() api.Runtime {
	r := inv.runtime
	way := api.InjectionDeviceNodes
	var message string
	switch {
	case r.Version == "":
		way, message = "", "the Node has not named its runtime yet"
	case inv.options.NoCDI != "":
		message = inv.options.NoCDI
	case !r.acceptsCDI():
		message = "CDI is used only with containerd and CRI-O"
	case r.predatesCDI():
		message = "containerd has CDI from 1.7 on"
	case r.Observed == api.InjectionCDI:
		way, message = api.InjectionCDI, "a container has started with its CDI spec"
	case r.Observed == api.InjectionDeviceNodes:
		message = "a container has started without its CDI spec, so CDI is turned off: set enable_cdi in containerd's configuration"
	case strings.HasPrefix(r.Version, containerd+"1."):
		message = "containerd 1 has CDI off unless enable_cdi is set; no container has shown otherwise"
	default:
		way, message = api.InjectionCDI, "this runtime has CDI on by default; no container has confirmed it yet"
	}
	return api.Runtime{Version: r.Version, Injection: way, Message: message}
}
