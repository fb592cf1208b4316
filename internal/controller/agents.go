package controller

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// agents knows what each node's agent reports, and whether that can be believed.
type agents struct {
	nodes    *view.Nodes
	statuses *view.Store[agent]
	// pods are grouped by node. They are not watched if podSelector has no labels.
	pods        *view.Store[agentPod]
	podSelector kube.Selector
	// onStart gets the node of an agent that has just started.
	onStart func(node string)
}

func newAgents(nodes *view.Nodes, podSelector kube.Selector) *agents {
	pods := view.NewStore(func(pod *agentPod) api.Key { return api.Key{Name: pod.node} })
	return &agents{nodes: nodes, statuses: view.NewStore[agent](nil), pods: pods, podSelector: podSelector}
}

// watches call changed for a change that concerns one Configuration, and allChanged for any other.
func (a *agents) watches(client *kube.Client, changed func(api.Key), allChanged func()) []view.Watch {
	watches := []view.Watch{view.NewWatch(client.AgentStatuses(), kube.Selector{}, a.statuses, trimAgent, func(before, after *agent) {
		if before == nil || after == nil || before.whyUnreliable != after.whyUnreliable || before.version != after.version {
			allChanged()
			return
		}
		for _, key := range slices.Concat(slices.Collect(maps.Keys(before.reports)), slices.Collect(maps.Keys(after.reports))) {
			if !reflect.DeepEqual(before.reports[key], after.reports[key]) {
				changed(key)
			}
		}
	})}
	if a.podSelector.Labels != "" {
		watches = append(watches, view.NewWatch(view.Pods(client), a.podSelector, a.pods, trimAgentPod, func(before, after *agentPod) {
			allChanged()
			// The clocks differ, so a start's time counts only for a pod that is new to the view.
			if after != nil && after.running && (before != nil || time.Since(after.startedAt) < recentStart) {
				a.onStart(after.node)
			}
		}))
	}
	return watches
}

// missingOn reports whether a Node exists and has no AgentStatus.
func (a *agents) missingOn(node string) bool {
	return a.nodes.Named(node) != nil && a.statuses.Get(api.Key{Name: node}) == nil
}

// reasonOf returns what a node's agent last said of a Configuration's group, if anything.
func (a *agents) reasonOf(node string, key api.Key) api.Reason {
	if status := a.statuses.Get(api.Key{Name: node}); status != nil {
		return status.reports[key].Reason
	}
	return ""
}

// reportOf returns that report whole, and whether it can be believed.
func (a *agents) reportOf(node string, key api.Key) (report api.ConfigurationReport, believed bool) {
	n := a.nodes.Named(node)
	if n == nil {
		return report, false
	}
	state, hasAgent := a.stateOf(n)
	if !hasAgent || state.stale != "" {
		return report, false
	}
	return state.agent.reports[key], true
}

// versionOn returns the release of a node's agent, if it has reported.
func (a *agents) versionOn(node string) string {
	if status := a.statuses.Get(api.Key{Name: node}); status != nil {
		return status.version
	}
	return ""
}

// agent is an AgentStatus.
type agent struct {
	version string
	reports map[api.Key]api.ConfigurationReport
	// whyUnreliable is empty if the reports can be believed.
	whyUnreliable string
}

func trimAgent(item kube.Item[api.AgentStatus]) *agent {
	a := &agent{reports: map[api.Key]api.ConfigurationReport{}}
	if item.Object == nil {
		a.whyUnreliable = "its AgentStatus cannot be read"
		return a
	}
	for _, report := range item.Object.Status.Configurations {
		a.reports[view.GroupKey(report.Namespace, report.Name)] = report
	}
	a.version, a.whyUnreliable = item.Object.Status.Version, contract.WhyUnreliable(&item.Object.Status)
	return a
}

type agentPod struct {
	node      string
	running   bool
	startedAt time.Time
}

// recentStart outlasts the wait of a pod that came before its agent.
const recentStart = 2 * time.Minute

func trimAgentPod(item kube.Item[corev1.Pod]) *agentPod {
	if pod := item.Object; pod != nil && pod.Spec.NodeName != "" {
		// Not its readiness: an agent that is not ready says why in its AgentStatus.
		trimmed := &agentPod{node: pod.Spec.NodeName}
		for _, status := range pod.Status.ContainerStatuses {
			if running := status.State.Running; running != nil && pod.DeletionTimestamp == nil {
				trimmed.running, trimmed.startedAt = true, running.StartedAt.Time
			}
		}
		return trimmed
	}
	return nil
}

// agentState is whether a node's reports can be believed.
type agentState struct {
	node  *view.Node
	agent *agent
	// stale says why they cannot.
	stale string
}

// states covers the nodes that have an agent's pod or status, sorted by name. Others are not meant to have one.
func (a *agents) states() []agentState {
	var states []agentState
	for _, n := range a.nodes.All() {
		if state, hasAgent := a.stateOf(n); hasAgent {
			states = append(states, state)
		}
	}
	slices.SortFunc(states, func(x, y agentState) int { return cmp.Compare(x.node.Name, y.node.Name) })
	return states
}

func (a *agents) stateOf(n *view.Node) (state agentState, hasAgent bool) {
	key := api.Key{Name: n.Name}
	state, pods := agentState{node: n, agent: a.statuses.Get(key)}, a.pods.Group(key)
	switch {
	case !n.Ready:
		state.stale = "the node is not ready"
	case a.podSelector.Labels != "" && !slices.ContainsFunc(pods, func(p *agentPod) bool { return p.running }):
		state.stale = "its pod is not running"
	case state.agent == nil:
		state.stale = "it has not reported yet"
	default:
		state.stale = state.agent.whyUnreliable
	}
	return state, state.agent != nil || len(pods) > 0
}
