//go:build e2e

package chaos

import (
	"slices"
	"strings"
	"time"
)

// effect is what a fault takes away. The judges use it to tell what a fault explains.
type effect int

const (
	agentDead effect = 1 << iota
	stateLost
	agentFrozen
	agentReplaced
	kubeletRestarted
	runtimeKilled
	rebooted
	controllerAway
	// offline means that a node cannot use the API server.
	offline
	deviceAway
	// withdrawn means that a Configuration was deleted, or left a back end.
	withdrawn
	instanceLost
	otherPluginDown
	restored
	// replugDown keeps sticks from being swapped.
	replugDown
)

// entry is one fault that was injected.
type entry struct {
	name    string
	effects effect
	// node is empty, and kinds is nil, if the fault is not confined to one.
	node  string
	kinds []*kind
	// It was undone at ended, and the cluster had converged at settled.
	began, ended, settled time.Time
}

func (e *entry) String() string {
	words := []string{clock(e.began), "to", clock(e.ended), e.name}
	if e.node != "" {
		words = append(words, e.node)
	}
	for _, k := range e.kinds {
		words = append(words, k.name)
	}
	return strings.Join(words, " ")
}

// journal is all that the test did to the cluster.
type journal struct {
	entries []*entry
	// killed has the IDs of the containers that got SIGKILL.
	killed map[string]bool
}

// faults counts the entries, without those that are edits.
func (j *journal) faults() (count int) {
	for _, e := range j.entries {
		if e.name != switched && e.name != upgrade {
			count++
		}
	}
	return count
}

// hindsight is how long after convergence a fault may still show. The agent repeats its counts 2 s after a start.
const hindsight = 2 * time.Second

// reclaimWait is how long a shared device's new Instance grants nothing, so that other nodes can write their holders back.
const reclaimWait = 10 * time.Second

// inForce reports whether a fault with one of the effects bore on a node and a kind at some time.
// An empty node or a nil kind stands for any.
func (j *journal) inForce(effects effect, node string, k *kind, at time.Time) bool {
	return slices.ContainsFunc(j.entries, func(e *entry) bool {
		return e.effects&effects != 0 && e.covers(node, at) && e.concerns(k)
	})
}

// mayWait reports whether a shared device could be in the state Waiting on a node.
func (j *journal) mayWait(node string, k *kind, at time.Time) bool {
	return j.inForce(agentDead|agentReplaced, node, k, at) || slices.ContainsFunc(j.entries, func(e *entry) bool {
		return e.effects&instanceLost != 0 && e.concerns(k) && at.After(e.began) && at.Before(e.settled.Add(reclaimWait))
	})
}

// hasLeftPlugin reports whether a kind that began with the device plugin had been switched to DRA at some time.
func (j *journal) hasLeftPlugin(k *kind, at time.Time) (left bool) {
	for _, e := range j.entries {
		if e.name == switched && e.concerns(k) && e.began.Before(at) {
			left = !left
		}
	}
	return left
}

// since reports whether a fault with one of the effects began on a kind within some time before at.
func (j *journal) since(effects effect, k *kind, at time.Time, within time.Duration) bool {
	return slices.ContainsFunc(j.entries, func(e *entry) bool {
		return e.effects&effects != 0 && e.concerns(k) && at.After(e.began) && at.Before(e.began.Add(within))
	})
}

func (e *entry) concerns(k *kind) bool {
	return e.kinds == nil || k == nil || slices.Contains(e.kinds, k)
}

func (e *entry) covers(node string, at time.Time) bool {
	return (e.node == "" || node == "" || e.node == node) && !at.Before(e.began) && at.Before(e.settled.Add(hindsight))
}

// around names the faults that bore on a node at some time.
func (j *journal) around(node string, at time.Time) (names []string) {
	for _, e := range j.entries {
		if e.covers(node, at) {
			names = append(names, e.name)
		}
	}
	return names
}
