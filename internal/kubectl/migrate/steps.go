package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

const (
	applyCommand = "kubectl petiole migrate --apply"
	backCommand  = "kubectl petiole migrate --back --apply"
	fixBlockers  = "fix the blockers"
)

// selectorValue is the chart value, in either chart, that keeps the agent to the nodes with this label.
func selectorValue(value Agent) string {
	return fmt.Sprintf(`--set 'agent.nodeSelectors.%s=%s'`, strings.ReplaceAll(AgentLabel, ".", `\.`), value)
}

// step is something that must come before any node moves.
type step struct {
	text string
	// vital steps cannot be skipped by force.
	vital bool
}

// forwardSteps are those still to do, in the guide's order.
func (c *cluster) forwardSteps(found findings) (steps []step) {
	if len(c.oldCRDs()) > 0 {
		steps = append(steps, step{"upgrade the CRDs from Petiole's chart: helm show crds CHART | kubectl apply --server-side --force-conflicts -f -", true})
	}
	if len(c.preparations()) > 0 {
		steps = append(steps, step{"prepare Akri: " + applyCommand, true})
	}
	for _, r := range c.releases {
		switch values := strings.Join(c.detachingValues(r), ","); {
		case values == "":
		case r.isUmbrella():
			steps = append(steps, step{text: fmt.Sprintf("detach from the release %s: in the values of Akri's subchart, set %s", r.Key, values)})
		case r.flux.Name != "":
			steps = append(steps, step{text: fmt.Sprintf("detach from Akri's release: in the values of HelmRelease %s, set %s", r.flux, values)})
		default:
			steps = append(steps, step{text: fmt.Sprintf("detach from Akri's release: helm -n %s upgrade %s CHART --version %s --reuse-values --set %s",
				r.Namespace, r.Name, cmp.Or(r.version, "VERSION"), values)})
		}
	}
	if c.runs(akriController) {
		steps = append(steps, step{text: "stop Akri's controller" + scaleDown(c.workloads[akriController])})
	}
	if owners := c.overCapacity(); len(owners) > 0 && !c.runs(petioleController) {
		steps = append(steps, step{text: "raise the capacity of " + some(owners) + ", or Petiole's controller will delete the running brokers beyond it"})
	}
	if c.workloads[petioleAgent] == nil {
		steps = append(steps, step{"install Petiole's chart, in a namespace labelled " + enforceLabel + "=privileged, with " + selectorValue(Petiole), true})
	} else if c.anyNode(c.mayRunAkri) && !c.obeysLabel(petioleAgent, Akri) {
		steps = append(steps, step{"keep Petiole's agent off Akri's nodes: upgrade its chart with " + selectorValue(Petiole), true})
	}
	if found.blocked() {
		steps = append(steps, step{text: fixBlockers})
	}
	return steps
}

func scaleDown(w *workload) string {
	if !w.wantsPods() {
		return ": wait until its pod is gone"
	}
	return fmt.Sprintf(": kubectl -n %s scale deployment %s --replicas=0", w.Namespace, w.Name)
}

func (c *cluster) nextForward(found findings, planned int) string {
	if steps := c.forwardSteps(found); len(steps) > 0 {
		return steps[0].text
	}
	waits := func(node string) bool {
		return c.mayRunAkri(node) || !c.mayRunPetiole(node) && c.selects(petioleAgent, node, Petiole)
	}
	if node := c.nextNode(waits); node != "" {
		return "switch a node: " + applyCommand + " --node " + node
	}
	if planned > 0 {
		return "clean up: " + applyCommand
	}
	if len(c.releases) > 0 {
		return c.removalStep(c.releases[0])
	}
	if w := c.workloads[akriAgent]; w != nil {
		return fmt.Sprintf("remove Akri, but not its CRDs: kubectl -n %s delete daemonset %s, and the rest", w.Namespace, w.Name)
	}
	return ""
}

func (c *cluster) removalStep(r *release) string {
	if handlers := r.externalHandlers(); len(handlers) > 0 {
		return fmt.Sprintf("move the external handler in %s to Petiole's chart: upgrade Akri's with custom.discovery.enabled=false, and give Petiole's its custom.discovery",
			some(handlers))
	}
	step := "remove Akri"
	if r.unreadable != nil && len(c.rendered(r)) > 0 {
		step += fmt.Sprintf(", but only once `helm -n %s get manifest %s` shows no Configuration", r.Namespace, r.Name)
	}
	switch {
	case r.isUmbrella():
		return fmt.Sprintf("%s: take its subchart out of the release %s by an upgrade", step, r.Key)
	case r.flux.Name != "":
		return fmt.Sprintf("%s: set spec.uninstall.disableHooks to true in HelmRelease %s, let Flux apply that, then delete it", step, r.flux)
	}
	return fmt.Sprintf("%s: helm -n %s uninstall %s --no-hooks", step, r.Namespace, r.Name)
}

// nextNode puts first a node whose move was cut short.
func (c *cluster) nextNode(waits func(string) bool) string {
	names := c.nodeNames()
	for _, test := range []func(string) bool{func(node string) bool { return c.label(node) == None || c.agentOn(node) == Both }, waits} {
		if at := slices.IndexFunc(names, test); at >= 0 {
			return names[at]
		}
	}
	return ""
}

func (c *cluster) backSteps(found findings) (steps []step) {
	if c.anyNode(c.mayRunPetiole) {
		if !c.obeysLabel(petioleAgent, Akri) {
			steps = append(steps, step{fmt.Sprintf("label Petiole's nodes %s=%s, and upgrade its chart with %s",
				AgentLabel, Petiole, selectorValue(Petiole)), true})
		}
		if c.workloads[akriAgent] == nil || !c.obeysLabel(akriAgent, Petiole) {
			steps = append(steps,
				step{"install Akri's chart with --skip-crds --set controller.enabled=false,webhookConfiguration.enabled=false " + selectorValue(Akri), true})
		}
	}
	if found.blocked() {
		steps = append(steps, step{text: fixBlockers})
	}
	return steps
}

func (c *cluster) nextBack(found findings, planned int) string {
	if steps := c.backSteps(found); len(steps) > 0 {
		return steps[0].text
	}
	// Pods are restarted before the next node moves, since they would not survive a restart of their kubelet.
	onAkri := slices.DeleteFunc(c.nodeNames(), func(node string) bool { return c.agentOn(node) != Akri })
	due := c.restarts(onAkri, nil)
	switch node := c.nextNode(c.mayRunPetiole); {
	case len(due) > 0:
		return "restart the pods that Petiole admitted on Akri's nodes: " + some(due)
	case node != "":
		return "switch a node back: " + backCommand + " --node " + node
	case c.runs(petioleController) && len(c.rendered(c.ours)) > 0:
		return fmt.Sprintf("give <handler>.configuration.annotations %s: keep by an upgrade of Petiole's release, and only then uninstall it, which now would delete %s",
			keepAnnotation, some(c.rendered(c.ours)))
	case c.runs(petioleController):
		return "uninstall Petiole's release, which leaves the CRDs and your own Configurations"
	case planned > 0:
		return "clean up: " + backCommand
	case !c.runs(akriController):
		return "turn Akri's controller and webhook on again"
	}
	return ""
}

// checkSwitched passes on what the agents say of Configurations that they cannot serve.
func (c *cluster) checkSwitched(found *findings) {
	for _, node := range c.nodeNames() {
		if c.reports[node] == nil || c.agentOn(node) != Petiole {
			continue
		}
		for _, report := range c.reports[node].Status.Configurations {
			about := fmt.Sprintf("%s %s/%s", configurationKind.name, report.Namespace, report.Name)
			if report.Reason == api.ReasonNoHandler {
				found.add(Warning, about, "has no handler on %s; if one runs there, it is idle and will not register again: delete its pod", node)
			} else if report.Reason.Failed() {
				found.add(Warning, about, "fails on %s: %s", node, report.Message)
			}
		}
	}
}
