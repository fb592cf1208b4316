//go:build e2e

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/petiole/petiole/test/lab"
)

// check is something that must never happen.
type check string

const (
	overCapacity       check = "over capacity"
	wrongDevice        check = "wrong device"
	foreignNamespace   check = "foreign namespace"
	harmedNeighbour    check = "harm to the other plugin"
	leakedSlot         check = "leaked slot"
	crash              check = "crash"
	unexplainedRefusal check = "unexplained refusal"
	lostUpdate         check = "lost update"
)

func checks() []check {
	return []check{overCapacity, wrongDevice, foreignNamespace, harmedNeighbour, leakedSlot, crash, unexplainedRefusal, lostUpdate}
}

type finding struct {
	check check
	text  string
}

// verdict is what the evidence of a run shows.
type verdict struct {
	w        *world
	journal  *journal
	records  []record
	findings []finding
	// allowed has the times over capacity that the promises allow.
	allowed []string
	// causes counts the refused pods.
	causes    map[string]int
	explained []string
}

func judge(w *world, j *journal) *verdict {
	v := &verdict{w: w, journal: j, records: w.records(""), causes: map[string]int{}}
	w.seen.mu.Lock()
	defer w.seen.mu.Unlock()
	v.judgeCapacity()
	v.judgeDevices()
	v.judgeNamespaces()
	v.judgeDrops()
	v.judgeExits()
	v.judgePanics()
	v.judgeRefusals()
	return v
}

func (v *verdict) find(c check, text string) { v.findings = append(v.findings, finding{c, text}) }

// blame turns any finding about the other plugin's pods into harm to that plugin.
func blame(k *kind, c check) check {
	if k != nil && k.other {
		return harmedNeighbour
	}
	return c
}

func (v *verdict) judgeCapacity() {
	for _, k := range v.w.allKinds() {
		for _, device := range k.devices {
			for _, holders := range together(only(v.records, func(r record) bool { return r.given == device })) {
				if len(holders) <= k.capacity {
					continue
				}
				text := fmt.Sprintf("%s has %d slots, and the holders %v", device, k.capacity, holders)
				if v.recordWasLost(k, holders) {
					v.allowed = append(v.allowed, text)
				} else {
					v.find(blame(k, overCapacity), text)
				}
			}
		}
	}
}

// recordWasLost is the one exception of the architecture's third promise that a run can meet. A shared device's
// Instance was deleted or restored, the newest holder came after the wait, and an earlier one's node was still away then.
// After a deletion, the newest one's agent must also have restarted, or it would have kept that node's slots.
func (v *verdict) recordWasLost(k *kind, holders []record) bool {
	const away = agentDead | agentReplaced | offline | kubeletRestarted
	newest := holders[len(holders)-1]
	return k.shared() && slices.ContainsFunc(v.journal.entries, func(e *entry) bool {
		deadline := e.began.Add(reclaimWait)
		if e.effects&instanceLost == 0 || !e.concerns(k) || newest.from.Before(deadline) || newest.from.After(e.settled.Add(reclaimWait)) {
			return false
		}
		forgot := e.effects&restored != 0 || slices.ContainsFunc(v.journal.entries, func(other *entry) bool {
			return other.effects&(agentDead|agentReplaced) != 0 && cmp.Or(other.node, newest.node) == newest.node &&
				other.began.Before(newest.from) && other.settled.After(e.began)
		})
		return forgot && deadline.Before(e.settled) && slices.ContainsFunc(holders, func(earlier record) bool {
			return earlier.node != newest.node && v.journal.inForce(away, earlier.node, nil, deadline)
		})
	})
}

func (v *verdict) judgeDevices() {
	for _, r := range v.records {
		k := v.w.kindNamed(r.kind)
		if !slices.Contains(k.devices, r.given) || r.wanted != nothing && r.wanted != r.given {
			v.find(blame(k, wrongDevice), fmt.Sprintf("%v asked for %s %s, and was given %s", r, r.kind, r.wanted, r.given))
		}
		for _, one := range r.readings {
			if one.name != nothing && one.name != r.given {
				v.find(blame(k, wrongDevice), fmt.Sprintf("%v was given %s, and read %s at %s", r, r.given, one.name, clock(one.at)))
			}
		}
	}
}

func (v *verdict) judgeNamespaces() {
	for _, r := range v.records {
		if v.w.kindNamed(r.kind).restricted && r.namespace != v.w.s.Namespace {
			v.find(foreignNamespace, fmt.Sprintf("%v of namespace %s was given %s", r, r.namespace, r.given))
		}
	}
}

func (v *verdict) judgeDrops() {
	for _, d := range v.w.seen.drops {
		if !v.journal.inForce(kubeletRestarted|otherPluginDown, d.node, nil, d.at) {
			v.find(harmedNeighbour, fmt.Sprintf("it lost its registration on %s at %s", d.node, clock(d.at)))
		}
	}
}

func (v *verdict) judgeExits() {
	const killed, unknown = 137, 255
	for id, e := range v.w.seen.exits {
		code, at := e.state.ExitCode, e.state.FinishedAt.Time
		switch {
		case code == killed && v.journal.killed[id]:
		case code == unknown && v.journal.inForce(rebooted, e.node, nil, at):
		case code == unknown && e.deleted && v.journal.inForce(runtimeKilled, e.node, nil, at): // The exit code was lost.
		case e.state.Reason == "StartError" && v.journal.inForce(runtimeKilled|kubeletRestarted, e.node, nil, at): // It never ran.
		case code == 0 && (e.deleted || v.journal.inForce(restored, e.node, nil, at)):
		default:
			v.find(crash, fmt.Sprintf("%s on %s exited with %d at %s: %s %s", e.pod, e.node, code, clock(at), e.state.Reason, e.state.Message))
		}
	}
}

// judgePanics also reads the kubelets' logs, since a plugin can crash a kubelet.
func (v *verdict) judgePanics() {
	v.w.seen.keepLogs()
	for _, node := range v.w.s.Nodes {
		paths, err := filepath.Glob(filepath.Join(v.w.s.Dir, node, lab.AgentNamespace+"_*.log"))
		v.w.s.Must(err)
		for _, path := range append(paths, filepath.Join(v.w.s.Dir, node, "kubelet.log")) {
			log, err := os.ReadFile(path)
			v.w.s.Must(err)
			for line := range strings.Lines(string(log)) {
				if strings.Contains(line, "recovered from a panic") || strings.Contains(line, "panic: ") || strings.Contains(line, "fatal error: ") {
					v.find(crash, path+": "+line)
				}
			}
		}
	}
}
