package inventory

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/agent/cdi"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// tokenAnnotation marks each answer, so that the kubelet's record of it is told from an earlier one of the same IDs.
const tokenAnnotation = api.Group + "/allocation"

// answer is what Allocate gave one container. The kubelet replays it at each of that container's starts.
type answer struct {
	// name is its CDI device's. It follows from the resource and the IDs alone, so it can always be found again.
	name     string
	resource string
	// ids are sorted.
	ids []string
	// grant is nil if the kubelet's checkpoint cannot be read.
	grant *deviceplugin.Grant
	token string
	// podUID and container are empty until the kubelet's record has been seen.
	podUID, container string
	// awaitsStart is set from this process's Allocate until the container has shown whether its runtime applies CDI.
	awaitsStart bool
	// applied is the version of the spec with which the container last started, if that was seen.
	applied string
}

func (a *answer) hash() string {
	const hashBytes = 5
	return api.Digest(a.resource+" "+strings.Join(a.ids, " "), "", hashBytes)
}

func (a *answer) qualifiedName() string { return cdi.Kind + "=" + a.name }

// needsSpec is false only for an answer that is known to name no CDI device.
func (a *answer) needsSpec() bool {
	return a.grant == nil || slices.Contains(a.grant.CDIDevices, a.qualifiedName())
}

// newAnswer takes IDs that are all held.
func (inv *Inventory) newAnswer(resource string, ids []string) *answer {
	a := &answer{resource: resource, ids: ids}
	a.name = inv.holds[ticket{resource, ids[0]}].device.instance + "-" + a.hash()
	return a
}

// newToken rises with time, so that of a pod's two answers for the same IDs the later one is known.
func (inv *Inventory) newToken() string {
	return fmt.Sprintf("%016x-%08x", inv.options.Now().UnixNano(), inv.grants)
}

func tokenOf(record deviceplugin.Record) string {
	if record.Grant == nil {
		return ""
	}
	return record.Grant.Annotations[tokenAnnotation]
}

// keepAnswer replaces any other answer for the same IDs.
func (inv *Inventory) keepAnswer(a *answer) {
	inv.answers[a.name] = a
	for _, h := range inv.holdsOf(a) {
		if h.answers == nil {
			h.answers = map[string]*answer{}
		}
		h.answers[a.name] = a
		inv.dirty.links.add(h.device.key())
	}
	inv.dirty.specs.add(a.name)
}

func (inv *Inventory) dropAnswer(a *answer) {
	for _, h := range inv.holdsOf(a) {
		delete(h.answers, a.name)
		inv.dirty.links.add(h.device.key())
	}
	delete(inv.answers, a.name)
	inv.dirty.specs.add(a.name)
}

func (inv *Inventory) holdsOf(a *answer) []*hold {
	holds := make([]*hold, len(a.ids))
	for i, id := range a.ids {
		holds[i] = inv.holds[ticket{a.resource, id}]
	}
	return holds
}

// devicesOf returns an answer's devices, in the order that decides their paths.
func (inv *Inventory) devicesOf(a *answer) (devices []*device) {
	for _, h := range inv.holdsOf(a) {
		if !slices.Contains(devices, h.device) {
			devices = append(devices, h.device)
		}
	}
	return devices
}

// answers returns those that name d. One with several of d's IDs repeats.
func (d *device) answers() (answers []*answer) {
	for _, h := range d.holds {
		answers = slices.AppendSeq(answers, maps.Values(h.answers))
	}
	return answers
}

// recallAnswer takes the answer from a record whose pod holds all of its IDs.
func (inv *Inventory) recallAnswer(record deviceplugin.Record) {
	for _, id := range record.IDs {
		if h := inv.holds[ticket{record.Resource, id}]; h == nil || h.token != "" || h.podUID != record.PodUID {
			return
		}
	}
	if len(record.IDs) == 0 {
		return
	}
	a := inv.newAnswer(record.Resource, record.IDs)
	a.grant, a.token, a.podUID, a.container = record.Grant, tokenOf(record), record.PodUID, record.Container
	switch old := inv.answers[a.name]; {
	case old != nil && old.podUID == "" && (old.token == a.token || record.Grant == nil):
		old.podUID, old.container = a.podUID, a.container
	case old == nil || old.podUID != a.podUID || old.token < a.token:
		inv.keepAnswer(a)
	default:
		return
	}
	for _, sibling := range inv.siblingsOf(a) {
		inv.dirty.specs.addAll([]string{a.name, sibling.name})
	}
}

// siblingsOf returns the answers that a's container has for other resources.
func (inv *Inventory) siblingsOf(a *answer) (siblings []*answer) {
	for _, other := range inv.answers {
		if a.podUID != "" && other.podUID == a.podUID && other.container == a.container && other.resource != a.resource {
			siblings = append(siblings, other)
		}
	}
	slices.SortFunc(siblings, func(x, y *answer) int { return strings.Compare(x.name, y.name) })
	return siblings
}

// dropEarlierAnswers drops what is known to have been given to the pods that had h before its present one.
func (inv *Inventory) dropEarlierAnswers(h *hold) {
	for _, a := range h.answers {
		if h.token == "" && a.podUID != h.podUID && a.podUID != "" {
			inv.dropAnswer(a)
		}
	}
}
