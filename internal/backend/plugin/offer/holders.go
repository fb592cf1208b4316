package offer

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Pod is a pod on this node, as the API server has it.
type Pod struct {
	Key      api.Key
	Finished bool
	// Arriving is set while the pod is bound to the node, and not admitted yet.
	Arriving bool
	// Request returns how many of a resource the pod needs, init containers included.
	Request func(resource string) int
	// Runs reports whether one of its containers is running.
	Runs func(container string) bool
}

// Holders is what the kubelet and the API server say of who has which ID.
type Holders struct {
	// Begun is from before any of the rest was read.
	Begun Mark
	// Records each have a PodUID. One without a Grant was made after Begun.
	Records []deviceplugin.Record
	// Pods are by the UID that each has in the kubelet. They are nil until the API server has listed them.
	Pods map[string]Pod
	// Proof is set if Pods includes a consistent list. Without it, a pod that is missing may be a new one.
	Proof bool
	// AllMirrored is set if the kubelet has said that it runs no pod but those in Pods.
	AllMirrored bool
	// Patience is how long after a grant the kubelet may still record it, for a static pod that the API server does not have yet.
	Patience time.Duration
}

// Unsettled says what SetHolders could not decide.
type Unsettled struct {
	// NeedsProof is set if a slot seems to be free.
	NeedsProof bool
	// AwaitsRecord is set if only a change in the kubelet's records can settle a slot.
	AwaitsRecord bool
	// Unmirrored is set if a static pod that the API server lacks has a slot. No event will tell of its end.
	Unmirrored bool
}

// SetHolders names each slot's holder, takes the slots that pods turn out to have, and with proof frees
// those whose holders have ended.
func (o *Offers) SetHolders(view Holders) Unsettled {
	for _, record := range view.Records {
		o.confirmGrant(record, view.Begun)
	}
	live := slices.DeleteFunc(slices.Clone(view.Records), func(r deviceplugin.Record) bool { return !view.mayLive(r.PodUID) })
	holders := map[ticket][]string{}
	for _, record := range live {
		for _, id := range record.IDs {
			holders[ticket{record.Resource, id}] = append(holders[ticket{record.Resource, id}], record.PodUID)
		}
	}
	o.adoptUnknown(live, view)

	var unsettled Unsettled
	for _, h := range slices.SortedFunc(maps.Values(o.holds), func(a, b *hold) int { return cmp.Compare(a.granted, b.granted) }) {
		unrecorded := h.token != "" || h.podUID == "" && len(holders[ticketOf(h.HoldKey)]) == 0
		switch {
		case unrecorded && (view.Pods == nil || o.isFresh(h, view) || view.couldHoldUnrecorded(h)):
			unsettled.AwaitsRecord = true
		case unrecorded && !view.Proof:
			unsettled.NeedsProof = true
		case len(holders[ticketOf(h.HoldKey)]) > 0:
			o.nameHolder(h, holders[ticketOf(h.HoldKey)], view)
			if view.Pods != nil && !view.isUnfinished(h.podUID) {
				unsettled.Unmirrored = true
			}
		case view.Pods == nil || !unrecorded && view.isUnfinished(h.podUID):
		case !unrecorded && view.hasHeir(h.Resource):
		case view.Proof && h.granted <= view.Begun:
			o.free(h)
		default:
			unsettled.NeedsProof = true
		}
	}
	for _, record := range live {
		o.recallAnswer(record)
	}
	for _, h := range o.holds {
		o.dropEarlierAnswers(h)
	}
	return unsettled
}

func (o *Offers) isFresh(h *hold, view Holders) bool {
	return h.token != "" && (h.granted > view.Begun || o.inventory.Now().Sub(h.grantedAt) < view.Patience)
}

func (v Holders) isUnfinished(uid string) bool {
	pod, found := v.Pods[uid]
	return found && !pod.Finished
}

// mayLive reports whether a pod that the kubelet has a record of may still run. A static pod, whose UID
// has no dashes, runs whether or not the API server has its mirror.
func (v Holders) mayLive(uid string) bool {
	pod, found := v.Pods[uid]
	return found && !pod.Finished || !found && (v.Pods == nil || !strings.Contains(uid, "-") && !v.AllMirrored)
}

// hasHeir reports whether a pod is about to be admitted to a resource. The scheduler has counted on an ended holder's
// slot for it. If that were freed, another node or the device's other resource could take it, and one pod would be refused.
func (v Holders) hasHeir(resource string) bool {
	for uid, pod := range v.Pods {
		admitted := func(r deviceplugin.Record) bool { return r.PodUID == uid && r.Resource == resource }
		if pod.Arriving && pod.Request(resource) > 0 && !slices.ContainsFunc(v.Records, admitted) {
			return true
		}
	}
	return false
}

// couldHoldUnrecorded reports whether some pod needs more of h's resource than its records show.
func (v Holders) couldHoldUnrecorded(h *hold) bool {
	for uid, pod := range v.Pods {
		// Once the holder is known, no other pod can have the ID without a new grant.
		if pod.Finished || pod.Request(h.Resource) == 0 || h.Pod != (api.Key{}) && h.Pod != pod.Key {
			continue
		}
		var shown set.Of[string]
		for _, record := range v.Records {
			if record.PodUID == uid && record.Resource == h.Resource {
				for _, id := range record.IDs {
					shown.Add(id)
				}
			}
		}
		if pod.Request(h.Resource) > len(shown) {
			return true
		}
	}
	return false
}

// confirmGrant learns which pod a grant went to, if the record is of that grant.
func (o *Offers) confirmGrant(record deviceplugin.Record, begun Mark) {
	for _, id := range record.IDs {
		h := o.holds[ticket{record.Resource, id}]
		if h != nil && h.token != "" && (h.token == tokenOf(record) || record.Grant == nil && h.granted <= begun) {
			h.token, h.podUID = "", record.PodUID
		}
	}
}

// nameHolder takes the pods that have a record of h's ID. There are two only by a fault of the kubelet's.
func (o *Offers) nameHolder(h *hold, uids []string, view Holders) {
	if h.token != "" || !slices.Contains(uids, h.podUID) && !view.isUnfinished(h.podUID) {
		if view.Pods == nil && h.podUID != "" {
			return
		}
		h.token, h.podUID = "", uids[0]
	}
	if pod, found := view.Pods[h.podUID]; found {
		o.inventory.SetPod(h.Hold, pod.Key)
	}
}

// AssumeAnswers gives each slot without a known answer that of a container with this one ID. It is for
// when the checkpoint cannot be read: after a reboot, such a container would else wait for its spec for ever.
func (o *Offers) AssumeAnswers() {
	for _, h := range o.holds {
		if len(h.answers) == 0 {
			o.keepAnswer(o.newAnswer(h.Resource, []string{h.ID}))
		}
	}
}
