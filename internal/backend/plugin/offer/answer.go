package offer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/inventory"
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
	// containers also has the pod's init containers that got the same IDs before.
	containers []string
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
func (o *Offers) newAnswer(resource string, ids []string) *answer {
	a := &answer{resource: resource, ids: ids}
	a.name = o.holds[ticket{resource, ids[0]}].Device.Name + "-" + a.hash()
	return a
}

// newToken rises with time, so that of a pod's two answers for the same IDs the later one is known.
func (o *Offers) newToken() string {
	return fmt.Sprintf("%016x-%08x", o.inventory.Now().UnixNano(), o.grants)
}

func tokenOf(record deviceplugin.Record) string {
	if record.Grant == nil {
		return ""
	}
	return record.Grant.Annotations[tokenAnnotation]
}

// keepAnswer replaces any other answer for the same IDs.
func (o *Offers) keepAnswer(a *answer) {
	o.answers[a.name] = a
	for _, h := range o.holdsOf(a) {
		if h.answers == nil {
			h.answers = map[string]*answer{}
		}
		h.answers[a.name] = a
	}
	o.answerChanged(a)
}

func (o *Offers) dropAnswer(a *answer) {
	for _, h := range o.holdsOf(a) {
		delete(h.answers, a.name)
	}
	delete(o.answers, a.name)
	o.answerChanged(a)
}

func (o *Offers) answerChanged(a *answer) {
	for _, d := range o.devicesOf(a) {
		o.inventory.SetLinksInUse(d, o.linksInAnswers(d))
	}
	o.pending.specs.Add(a.name)
}

func (o *Offers) holdsOf(a *answer) []*hold {
	holds := make([]*hold, len(a.ids))
	for i, id := range a.ids {
		holds[i] = o.holds[ticket{a.resource, id}]
	}
	return holds
}

// devicesOf returns an answer's devices, in the order that decides their paths.
func (o *Offers) devicesOf(a *answer) (devices []*inventory.Device) {
	for _, h := range o.holdsOf(a) {
		if !slices.Contains(devices, h.Device) {
			devices = append(devices, h.Device)
		}
	}
	return devices
}

// answersOf returns those that name d. One with several of d's IDs repeats.
func (o *Offers) answersOf(d *inventory.Device) (answers []*answer) {
	for _, t := range ticketsOn(d) {
		answers = slices.AppendSeq(answers, maps.Values(o.holds[t].answers))
	}
	return answers
}

// recallAnswer takes the answer from a record whose pod holds all of its IDs.
func (o *Offers) recallAnswer(record deviceplugin.Record) {
	for _, id := range record.IDs {
		if h := o.holds[ticket{record.Resource, id}]; h == nil || h.token != "" || h.podUID != record.PodUID {
			return
		}
	}
	if len(record.IDs) == 0 {
		return
	}
	a := o.newAnswer(record.Resource, record.IDs)
	a.grant, a.token, a.podUID, a.container = record.Grant, tokenOf(record), record.PodUID, record.Container
	a.containers = []string{a.container}
	old := o.answers[a.name]
	if old != nil && old.podUID == a.podUID {
		if !slices.Contains(old.containers, a.container) {
			old.containers = slices.Concat(old.containers, a.containers)
			o.pending.specs.Add(a.name)
		}
		a.containers = old.containers
	}
	switch {
	case old != nil && old.podUID == "" && (old.token == a.token || record.Grant == nil):
		o.nameAnswer(old, record)
	case old == nil || old.podUID != a.podUID || old.token < a.token:
		o.keepAnswer(a)
		o.touchSiblings(a)
	}
}

// isUnnamed reports whether it is still unknown which container a grant went to.
func (a *answer) isUnnamed() bool { return a.token != "" && a.podUID == "" }

// HasUnnamedAnswer reports whether NameAnswers has anything to learn.
func (o *Offers) HasUnnamedAnswer() bool {
	for _, a := range o.answers {
		if a.isUnnamed() {
			return true
		}
	}
	return false
}

// NameAnswers learns which containers the latest grants went to. It leaves their holds to SetHolders.
func (o *Offers) NameAnswers(records []deviceplugin.Record) {
	for _, a := range o.answers {
		if !a.isUnnamed() {
			continue
		}
		if at := slices.IndexFunc(records, func(r deviceplugin.Record) bool { return tokenOf(r) == a.token }); at >= 0 {
			o.nameAnswer(a, records[at])
		}
	}
}

func (o *Offers) nameAnswer(a *answer, record deviceplugin.Record) {
	a.podUID, a.container, a.containers = record.PodUID, record.Container, []string{record.Container}
	o.pending.specs.Add(a.name)
	o.touchSiblings(a)
}

func (o *Offers) touchSiblings(a *answer) {
	for _, sibling := range o.siblingsOf(a) {
		o.pending.specs.Add(sibling.name)
	}
}

// siblingsOf returns the answers that a's container has for other resources.
func (o *Offers) siblingsOf(a *answer) (siblings []*answer) {
	for _, other := range o.answers {
		if a.podUID != "" && other.podUID == a.podUID && other.container == a.container && other.resource != a.resource {
			siblings = append(siblings, other)
		}
	}
	slices.SortFunc(siblings, func(x, y *answer) int { return strings.Compare(x.name, y.name) })
	return siblings
}

// dropEarlierAnswers drops what is known to have been given to the pods that had h before its present one.
func (o *Offers) dropEarlierAnswers(h *hold) {
	for _, a := range h.answers {
		if h.token == "" && a.podUID != h.podUID && a.podUID != "" {
			o.dropAnswer(a)
		}
	}
}
