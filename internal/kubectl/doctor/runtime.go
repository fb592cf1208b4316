package doctor

import "github.com/petiole/petiole/pkg/api"

// runtimes says how each node's containers get their devices.
func (in *Install) runtimes() (found results) {
	var ways nodeGroups
	for i := range in.AgentStatuses {
		status := &in.AgentStatuses[i]
		switch runtime := status.Status.Runtime; runtime.Injection {
		case api.InjectionCDI:
			ways.add(status.Name, "cdi", OK, "containers get their devices through CDI", "")
		case api.InjectionDeviceNodes:
			ways.add(status.Name, runtime.Message, Warning, "containers get their devices without CDI: "+runtime.Message,
				"A pod that is not root needs the device's group there, and a new pod to follow a new address. containerd 2 and CRI-O need neither.")
		default:
			ways.add(status.Name, "unknown", Unknown, "the agent has not said whether it uses CDI", "")
		}
	}
	if len(ways) == 0 {
		found.add(Unknown, "", "No agent has reported.")
	}
	return append(found, ways.results()...)
}
