//go:build e2e

package chaos

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// refusal is a kubelet's rejection of a pod.
type refusal struct {
	// pod has the namespace too.
	pod, node, message string
	at                 time.Time
	// atStart is set for one of the pods that a kubelet found when it first heard from the API server.
	atStart bool
}

var denial = regexp.MustCompile(`(?m)^I(\d{4} \S+) .*"Pod admission denied" podUID="(\S+)" pod="(\S+)" reason="\S+" message=(.*)$`)

// refusals come from the kubelets' logs, which have the exact times. An old kubelet logs none, so there the pods' status must do.
func (v *verdict) refusals() (refusals []refusal) {
	// A broker's name is used again, so logged has both the names and the UIDs.
	logged := map[string]bool{}
	for _, node := range v.w.s.Nodes {
		batches := 0
		for line := range strings.Lines(v.w.s.Log(node, "kubelet")) {
			if strings.Contains(line, `"Started kubelet"`) {
				batches = 0
			} else if strings.Contains(line, `"SyncLoop ADD" source="api"`) {
				batches++
			}
			match := denial.FindStringSubmatch(line)
			if match == nil {
				continue
			}
			at, err := time.ParseInLocation("2006 0102 15:04:05", fmt.Sprint(time.Now().Year(), " ", match[1]), time.Local)
			v.w.s.Must(err)
			if at.After(time.Now()) {
				at = at.AddDate(-1, 0, 0)
			}
			uid, pod, message := match[2], match[3], match[4]
			// A kubelet that restarts may reject the same pod again.
			if at.After(v.w.seen.since) && !logged[uid] {
				refusals = append(refusals, refusal{pod: pod, node: node, message: message, at: at, atStart: batches == 1})
			}
			logged[uid], logged[pod] = true, true
		}
	}
	for pod, r := range v.w.seen.refusals {
		if !logged[pod] {
			refusals = append(refusals, r)
		}
	}
	slices.SortFunc(refusals, func(a, b refusal) int { return a.at.Compare(b.at) })
	return refusals
}

// What kubelets and agents say. noneFree is the kubelet's answer to any list without a healthy, unheld ID.
const (
	noneFree   = `no healthy devices present|requested number of devices unavailable|Node didn't have enough resource|previously allocated devices are no longer healthy`
	noPlugin   = `cannot allocate unregistered device|code = Unavailable|code = Canceled|unknown Device Plugin|endpoint.*stopped|is shutting down`
	gone       = `is gone from node`
	full       = `has no free slot`
	notInStep  = `could not claim a slot|until it is in step`
	notInForce = `has put spec.allowedNamespaces`
	notOffered = `is deleted|no longer offers|` + notInForce
)

// takeover is how long a killed controller's successor, or the kubelets after a restore, may need to be at work.
const takeover = 30 * time.Second

// cause explains a refusal if the message fits, and one of the effects bore on the pod's node and kind.
type cause struct {
	name     string
	messages []string
	effects  effect
	// ours causes do not explain a refusal of the other plugin's pods, and shared ones only that of a shared device's.
	ours, shared bool
}

// causes are tried in order.
func causes() []cause {
	return []cause{
		{name: "the node had rebooted", messages: []string{noneFree, noPlugin}, effects: rebooted},
		{name: "the kubelet had restarted", messages: []string{noneFree, noPlugin}, effects: kubeletRestarted},
		{name: "the agent had been killed", messages: []string{noneFree, noPlugin}, effects: agentDead, ours: true},
		{name: "the device had just gone", messages: []string{noneFree, gone}, effects: deviceAway, ours: true},
		{name: "the Configuration had just gone, or left the back end", messages: []string{noneFree, gone, notOffered, notInStep}, effects: withdrawn, ours: true},
		{name: "a shared device's node was without the API server", messages: []string{noneFree, notInStep}, effects: offline, ours: true, shared: true},
		{name: "the agent had lost its state file, and could not read the Configuration", messages: []string{gone, notOffered}, effects: stateLost, ours: true},
	}
}

func (r refusal) says(patterns ...string) bool {
	return regexp.MustCompile(strings.Join(patterns, "|")).MatchString(r.message)
}

func (v *verdict) explain(r refusal, k *kind) string {
	// A kubelet may list the pods that a restore has brought back only after all else has converged.
	if r.says(noneFree, noPlugin, full) && v.journal.since(restored, k, r.at, takeover) {
		return "etcd had been restored"
	}
	// A restart of the kubelet alone must not end a running pod.
	if v.wasRunning(r) && !v.journal.inForce(rebooted, r.node, k, r.at) {
		late := agentDead | agentFrozen | agentReplaced
		if k.other {
			late = otherPluginDown
		}
		if v.journal.inForce(kubeletRestarted, r.node, k, r.at) && v.journal.inForce(late, r.node, k, r.at) {
			return "the kubelet restarted under a running pod, while its plugin was away"
		}
		return ""
	}
	if k.other && r.says(noneFree, noPlugin) && v.journal.inForce(otherPluginDown, r.node, k, r.at) {
		return "the other plugin was stopped"
	}
	for _, c := range causes() {
		if r.says(c.messages...) && (!c.ours || !k.other) && (!c.shared || k.shared()) && v.journal.inForce(c.effects, r.node, k, r.at) {
			return c.name
		}
	}
	// Its back-off can put that after the round has converged.
	if r.atStart && r.says(noneFree, noPlugin) {
		return "the kubelet had restarted"
	}
	// A held ID stays Healthy, so the scheduler counts on it when its holder ends.
	if r.says(`no longer offers`) && v.journal.hasLeftPlugin(k, r.at) {
		return "it asked for the device plugin's resource, after the Configuration had moved to DRA"
	}
	if k.restricted && r.says(notInForce) && v.journal.since(withdrawn, k, r.at, takeover) && v.journal.since(controllerAway|rebooted, k, r.at, takeover) {
		return "a re-created Configuration's allowedNamespaces was waiting for a new controller"
	}
	if k.shared() && r.says(noneFree, notInStep) && v.journal.mayWait(r.node, k, r.at) {
		return "a shared device was waiting, after its Instance or its agent was replaced"
	}
	if !k.other && r.says(noneFree, noPlugin) && v.journal.inForce(agentReplaced, r.node, k, r.at) && v.journal.inForce(offline, r.node, k, r.at) {
		return "the agent was replaced while its node was without the API server"
	}
	if !k.other && r.says(noneFree, full) {
		return v.race(r, k)
	}
	return ""
}

func (v *verdict) wasRunning(r refusal) bool {
	return slices.ContainsFunc(v.records, func(c record) bool {
		return c.namespace+"/"+c.pod == r.pod && c.from.Before(r.at) && c.to.After(r.at)
	})
}

// raceWindow is how long before a pod's binding, or after its refusal, a rival for its slot may have been bound.
const raceWindow = 3 * time.Second

// race explains a refusal by a pod that took a slot at the same time, in a way that the scheduler counts apart.
func (v *verdict) race(r refusal, k *kind) string {
	loser := v.w.seen.bindings[r.pod]
	for _, rival := range v.w.seen.bindings {
		if rival.kind != k.name || rival.at.Before(loser.at.Add(-raceWindow)) || rival.at.After(r.at.Add(raceWindow)) {
			continue
		}
		switch {
		case k.shared() && rival.node != loser.node:
			return "a pod on another node took the last slot"
		case rival.node == loser.node && rival.resource != loser.resource:
			return "a pod took the last slot under the device's other name"
		}
	}
	return ""
}

func (v *verdict) judgeRefusals() {
	for _, r := range v.refusals() {
		bound := v.w.seen.bindings[r.pod]
		k := v.w.kindNamed(bound.kind)
		if k == nil {
			k = &kind{name: "broker", node: r.node}
		}
		cause := v.explain(r, k)
		text := fmt.Sprintf("%s, bound at %s, on %s at %s: %s", r.pod, clock(bound.at), r.node, clock(r.at), r.message)
		if cause == "" {
			v.find(blame(k, unexplainedRefusal), fmt.Sprintf("%s; the faults then: %q", text, v.journal.around(r.node, r.at)))
			continue
		}
		v.causes[cause]++
		v.explained = append(v.explained, cause+": "+text)
	}
}
