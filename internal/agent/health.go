package agent

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
)

// check is one thing that can be wrong with the agent as a whole.
type check struct {
	name string
	// condition is the AgentStatus condition that a failure turns False, with reason.
	condition, reason string
	// gatesReadiness is false for faults through which the agent goes on serving.
	gatesReadiness bool
}

var (
	checkStarted        = &check{name: "started", gatesReadiness: true}
	checkConfigurations = &check{name: "configurations", gatesReadiness: true}
	checkKubelet        = &check{"kubelet", api.ConditionKubeletConnected, "KubeletUnreachable", true}
	checkPodResources   = &check{"pod-resources", api.ConditionKubeletConnected, "PodResourcesUnreachable", true}
	checkCheckpoint     = &check{"checkpoint", api.ConditionHoldersTracked, "CheckpointUnreadable", false}
	checkSpecs          = &check{"cdi-specs", api.ConditionStateSaved, "CDISpecsNotWritten", false}
	checkState          = &check{"state-file", api.ConditionStateSaved, "StateNotSaved", false}
	checkLinks          = &check{"links", api.ConditionStateSaved, "LinksNotWritten", false}
	checkAPI            = &check{"api", api.ConditionAPIAvailable, "APIUnavailable", false}
	checkWatches        = &check{"watches", api.ConditionAPISynced, "WatchFailing", false}
	checkNode           = &check{"node", api.ConditionAPISynced, "NodeNotFound", false}
	checkInstances      = &check{"instances", api.ConditionAPISynced, string(api.ReasonInstanceNotWritten), false}
	checkShared         = &check{"shared-instances", api.ConditionAPISynced, string(api.ReasonInstanceNotWritten), false}
	checkNames          = &check{"resource-names", api.ConditionAPISynced, string(api.ReasonNameNotStored), false}
	checkReferences     = &check{"references", api.ConditionAPISynced, "ReferenceNotRead", false}
	checkHandlers       = &check{"external-handlers", api.ConditionHandlersRegistered, "RegistrationFailing", false}
	checkRelease        = &check{"release", api.ConditionAPISynced, "SlotsNotFreed", false}
	checkCounts         = &check{"node-counts", api.ConditionAPISynced, contract.ReasonCountsNotPatched, false}
	checkSweep          = &check{"dead-names", api.ConditionAPISynced, contract.ReasonNamesNotRemoved, false}
	checkReport         = &check{name: "agent-status", reason: "AgentStatusNotWritten"}
)

func allChecks() []*check {
	return []*check{
		checkStarted, checkConfigurations, checkKubelet, checkPodResources, checkCheckpoint, checkState, checkLinks, checkSpecs, checkAPI,
		checkWatches, checkNode, checkReferences, checkHandlers, checkRelease,
		checkInstances, checkShared, checkNames, checkCounts, checkSweep, checkReport,
	}
}

// finding is the state of a check. The zero value is a pass.
type finding struct {
	message string
	// unknown marks what has not been found out yet, as against a fault.
	unknown bool
}

func (f finding) passed() bool { return f == finding{} }

// health holds the findings. It logs each when it changes, not at each try.
type health struct {
	log      *slog.Logger
	onChange func(*check, finding)

	mu       sync.Mutex
	findings map[*check]finding
}

func newHealth(log *slog.Logger, onChange func(*check, finding)) *health {
	h := &health{log: log, onChange: onChange, findings: map[*check]finding{}}
	h.pending(checkStarted, errors.New("starting"))
	h.pending(checkConfigurations, errors.New("there is no saved state, and the API server has not listed them yet"))
	h.pending(checkPodResources, errors.New("not asked yet"))
	h.pending(checkAPI, errors.New("no answer yet"))
	return h
}

func (h *health) pending(c *check, why error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.findings[c] = finding{message: why.Error(), unknown: true}
}

// set records a check's outcome; nil is a pass.
func (h *health) set(c *check, err error) {
	var now finding
	if err != nil {
		now.message = err.Error()
	}
	h.mu.Lock()
	before := h.findings[c]
	h.findings[c] = now
	h.mu.Unlock()
	if now == before {
		return
	}
	if err != nil {
		h.log.Warn("check failed", "check", c.name, "error", err)
	} else if !before.unknown {
		h.log.Info("check passes again", "check", c.name)
	}
	h.onChange(c, now)
}

func (h *health) get(c *check) finding {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.findings[c]
}
