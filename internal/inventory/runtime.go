package inventory

import (
	"strings"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
)

// The prefixes of a Node's containerRuntimeVersion.
const (
	containerd = "containerd://"
	crio       = "cri-o://"
)

// Runtime is what is known of the node's container runtime.
type Runtime struct {
	// Version is the Node's containerRuntimeVersion.
	Version string
	// Observed is the way in which the last container got its device, if one has shown that.
	Observed api.Injection
}

// IsCRIO is true of CRI-O.
func (r Runtime) IsCRIO() bool { return strings.HasPrefix(r.Version, crio) }

func (r Runtime) isContainerd() bool { return strings.HasPrefix(r.Version, containerd) }

// PredatesCDI is true of a containerd that is too old for CDI.
func (r Runtime) PredatesCDI() bool { return strings.HasPrefix(r.Version, containerd+"1.6.") }

// acceptsCDI is true of those that apply a CDI name or else ignore it. Others may refuse the container.
func (r Runtime) acceptsCDI() bool { return r.IsCRIO() || r.isContainerd() }

// MayLoseCDINames is true of CRI-O 1.30: until Kubernetes 1.31, a feature gate can make the kubelet drop them.
func (r Runtime) MayLoseCDINames() bool { return strings.HasPrefix(r.Version, crio+"1.30.") }

// Runtime returns what is known of the runtime.
func (inv *Inventory) Runtime() Runtime { return inv.runtime }

// SetRuntime takes in the Node's containerRuntimeVersion.
func (inv *Inventory) SetRuntime(version string) {
	if version != "" && version != inv.runtime.Version {
		inv.changeRuntime(Runtime{Version: version})
	}
}

// ObserveInjection takes in the way in which a container has got its device.
func (inv *Inventory) ObserveInjection(way api.Injection) {
	if inv.runtime.Observed != way {
		inv.changeRuntime(Runtime{Version: inv.runtime.Version, Observed: way})
	}
}

func (inv *Inventory) changeRuntime(r Runtime) {
	inv.runtime = r
	inv.pending.save, inv.pending.runtime = true, true
	var held set.Of[*Device]
	for h := range inv.holds {
		held.Add(h.Device)
	}
	for _, d := range ByAge(held) {
		inv.pending.links.Add(d.Key())
		inv.Refresh(d)
	}
}

// NamesCDI reports whether new containers are given a CDI device.
func (inv *Inventory) NamesCDI() bool { return inv.options.NoCDI == "" && inv.runtime.acceptsCDI() }

// RuntimeStatus says how new containers get their devices.
func (inv *Inventory) RuntimeStatus() api.Runtime {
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
	case r.PredatesCDI():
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
