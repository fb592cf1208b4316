package health

import (
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
)

// Check is one thing that can be wrong with the agent as a whole.
type Check struct {
	Name string
	// condition is the AgentStatus condition that a failure turns False, with reason.
	condition, reason string
	// GatesReadiness is false for faults through which the agent goes on serving.
	GatesReadiness bool
}

// The checks that /readyz?verbose lists.
var (
	Started        = &Check{Name: "started", GatesReadiness: true}
	Configurations = &Check{Name: "configurations", GatesReadiness: true}
	Kubelet        = &Check{"kubelet", api.ConditionKubeletConnected, "KubeletUnreachable", true}
	PodResources   = &Check{"pod-resources", api.ConditionKubeletConnected, "PodResourcesUnreachable", true}
	Checkpoint     = &Check{"checkpoint", api.ConditionHoldersTracked, "CheckpointUnreadable", false}
	Specs          = &Check{"cdi-specs", api.ConditionStateSaved, "CDISpecsNotWritten", false}
	State          = &Check{"state-file", api.ConditionStateSaved, "StateNotSaved", false}
	Links          = &Check{"links", api.ConditionStateSaved, "LinksNotWritten", false}
	API            = &Check{"api", api.ConditionAPIAvailable, "APIUnavailable", false}
	Watches        = &Check{"watches", api.ConditionAPISynced, "WatchFailing", false}
	Node           = &Check{"node", api.ConditionAPISynced, "NodeNotFound", false}
	Instances      = &Check{"instances", api.ConditionAPISynced, string(api.ReasonInstanceNotWritten), false}
	Shared         = &Check{"shared-instances", api.ConditionAPISynced, string(api.ReasonInstanceNotWritten), false}
	Names          = &Check{"resource-names", api.ConditionAPISynced, string(api.ReasonNameNotStored), false}
	Slices         = &Check{"resource-slices", api.ConditionAPISynced, string(api.ReasonSliceNotWritten), false}
	Claims         = &Check{"resource-claims", api.ConditionAPISynced, "ResourceClaimNotChecked", false}
	References     = &Check{"references", api.ConditionAPISynced, "ReferenceNotRead", false}
	Handlers       = &Check{"external-handlers", api.ConditionHandlersRegistered, "RegistrationFailing", false}
	Release        = &Check{"release", api.ConditionAPISynced, "SlotsNotFreed", false}
	Counts         = &Check{"node-counts", api.ConditionAPISynced, contract.ReasonCountsNotPatched, false}
	Sweep          = &Check{"dead-names", api.ConditionAPISynced, contract.ReasonNamesNotRemoved, false}
	Report         = &Check{Name: "agent-status", reason: "AgentStatusNotWritten"}
)

// All returns the checks.
func All() []*Check {
	return []*Check{
		Started, Configurations, Kubelet, PodResources, Checkpoint, State, Links, Specs, API,
		Watches, Node, References, Handlers, Release,
		Instances, Shared, Names, Slices, Claims, Counts, Sweep, Report,
	}
}
