package inventorytest

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
)

// Runtime has CDI, without which DRA offers nothing.
const Runtime = "containerd://2.2.10"

// NewDRAEntry is a valid Configuration that uses DRA.
func NewDRAEntry(namespace, name string, capacity int) configmap.Entry {
	entry := NewEntry(namespace, name, capacity)
	entry.Spec.Allocation = api.AllocationDRA
	return entry
}

// ClaimOf is a pod's own ResourceClaim. Its UID is uid-<name>, and so is the pod's.
func ClaimOf(pod api.Key, name string, requests ...stored.Request) stored.ResourceClaim {
	return stored.ResourceClaim{
		Reference: stored.Reference{Namespace: pod.Namespace, Name: name, UID: types.UID("uid-" + name)},
		PodUID:    types.UID("uid-" + pod.Name), Requests: requests, OwnedByPod: true,
	}
}

// RequestFor is one that the container "main" has.
func RequestFor(slots ...stored.Slot) stored.Request {
	return stored.Request{Name: "device", Containers: []string{"main"}, Slots: slots}
}

// MustPrepare is for local devices.
func (b *Bench) MustPrepare(pod api.Key, claim stored.ResourceClaim) {
	b.T.Helper()
	if shared, err := b.Ledger.Prepare(claim, pod); err != nil || len(shared) > 0 {
		b.T.Fatalf("preparing %+v gave %v, %v", claim, shared, err)
	}
	b.Flush()
}

func (b *Bench) MustNotPrepare(cause string, pod api.Key, claim stored.ResourceClaim) {
	b.T.Helper()
	_, err := b.Ledger.Prepare(claim, pod)
	if err == nil || !strings.Contains(err.Error(), cause) {
		b.T.Fatalf("preparing %+v gave %v, want a refusal with %q", claim, err, cause)
	}
	b.Flush()
}

// Republish looks at the pools that exist, as the agent does after each list.
func (b *Bench) Republish() {
	for _, name := range slices.Sorted(maps.Keys(b.Pools)) {
		b.publish(name)
	}
}

func (b *Bench) publish(name string) {
	wanted, known := b.Ledger.Pool(name)
	if !known {
		return
	}
	writes := wanted.Plan(b.Pools[name])
	replaced := slices.Concat(writes.Delete, writes.Update)
	kept := slices.DeleteFunc(b.Pools[name], func(old *pool.Slice) bool {
		return slices.ContainsFunc(replaced, func(slice *pool.Slice) bool { return slice.Name == old.Name })
	})
	b.Pools[name] = slices.Concat(kept, writes.Update, writes.Create)
	if len(b.Pools[name]) == 0 {
		delete(b.Pools, name)
	}
}

// Published returns the slots of a Configuration's pool on this node.
func (b *Bench) Published(key api.Key) (slots []pool.Slot) {
	b.Flush()
	for _, slice := range b.Pools[pool.Name(key, b.Node())] {
		slots = append(slots, slice.Spec.Devices...)
	}
	return slots
}
